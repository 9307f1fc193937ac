"""What the benchmarks need from each array framework, imported only on use."""

import gc
import os
import sys
from typing import Any

import numpy as np

NAMES = ("numpy", "torch", "jax", "cupy")


def configure(device: str) -> None:
    """Give everyone full float32 and the same device. Call before any import."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.95"
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"


def from_numpy(framework: str, x: np.ndarray | None, device: str) -> Any:
    """Return ``x`` as the framework's own array, ready on the device."""
    if x is None:
        return None
    if framework == "torch":
        import torch

        return torch.from_numpy(x).to(device)
    if framework == "jax":
        import jax

        return jax.device_put(x, jax.devices(device)[0]).block_until_ready()
    if framework == "cupy":
        import cupy

        return cupy.asarray(x)
    return x


def wait(framework: str, device: str, result: object) -> None:
    """Return once ``result`` has been computed."""
    if framework == "jax":
        sys.modules["jax"].block_until_ready(result)
    elif framework == "cupy":
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    elif framework == "torch" and device == "cuda":
        sys.modules["torch"].cuda.synchronize()


def free_memory() -> None:
    """Hand cached GPU memory back. JAX keeps its pool until the process ends."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def is_out_of_memory(error: Exception) -> bool:
    """Recognise any framework's way of saying that an allocation failed."""
    signs = ("out of memory", "resource_exhausted", "can't allocate memory")
    return isinstance(error, MemoryError) or any(s in str(error).lower() for s in signs)
