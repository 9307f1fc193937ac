"""Adapters that embed a flow in other libraries.

Each submodule is named after its host, and imports it when first used:
`torch`, `pyro`, `sbi`, `onnx`, `jax`, `nnx`, `numpyro` and `sklearn`.
"""

from importlib import import_module
from types import ModuleType

from arrayflows.interop.config import from_config, to_config

__all__ = ["from_config", "to_config"]

_HOSTS = ("jax", "nnx", "numpyro", "onnx", "pyro", "sbi", "sklearn", "torch")


def __getattr__(name: str) -> ModuleType:
    if name not in _HOSTS:
        raise AttributeError(f"There is no adapter {name!r}; there are {_HOSTS}.")
    return import_module(f"{__name__}.{name}")
