"""Moving arrays between frameworks, devices and floating types."""

from typing import Any

import numpy as np

from arrayflows.backend.protocol import Array, Backend
from arrayflows.backend.registry import backend_of


def resolve_device(backend: Backend, device: Any) -> str | None:
    """Give the name that `backend` lists for a device, or say which it has."""
    if device is None:
        return None
    name, devices = str(device), backend.devices()
    # A kind alone, such as "cuda", means the first that is listed.
    of_kind = [each for each in devices if each.startswith(f"{name}:")]
    for candidate in (name, *of_kind, name.removesuffix(":0")):
        if candidate in devices:
            return candidate
    raise ValueError(
        f"The {backend.name} backend has no device {name!r}; "
        f"its devices are {', '.join(devices)}."
    )


def resolve_dtype(backend: Backend, dtype: Any) -> str:
    """Name a floating type, given by name or by any framework, that `backend` has."""
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
    if name == "float64" and not backend.has_float64():
        raise ValueError(
            f"dtype='float64' needs double precision, which is off in {backend.name}. "
            "JAX turns it on with jax.config.update('jax_enable_x64', True)."
        )
    return name


def dtype_name(x: Array) -> str:
    """Name the type of an array, alike for every framework."""
    if isinstance(x.dtype, np.dtype):
        return x.dtype.type.__name__  # NumPy takes microseconds over str(dtype)
    return str(x.dtype).rpartition(".")[2]


def is_floating(x: Array) -> bool:
    """Whether an array holds real floating-point numbers."""
    return "float" in dtype_name(x)


def transfer(
    x: Array, backend: Backend, device: str | None = None, dtype: str | None = None
) -> Array:
    """Move an array, and cast it to `dtype`. Nothing is copied without need."""
    source = backend_of(x)
    if dtype is not None and dtype == "float32" != dtype_name(x):
        x = source.xp.astype(x, source.xp.float32)  # before moving: half the bytes
    if source is not backend:
        origin = source.device_of(x) or "cpu"
        if origin.startswith("cuda") and device == origin:
            with source.current(origin):
                x = backend.from_dlpack(source.to_dlpack(x))
        else:
            x = backend.asarray(source.to_numpy(x), device)
    elif isinstance(x, np.generic) or device not in (None, backend.device_of(x)):
        x = backend.asarray(x, device)
    if dtype is not None and dtype != dtype_name(x):
        x = backend.xp.astype(x, getattr(backend.xp, dtype))
    return x


def to_host(x: Array) -> np.ndarray:
    """Any backend's array as a NumPy array."""
    return backend_of(x).to_numpy(x)
