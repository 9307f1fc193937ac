"""Where a call runs, and in what precision."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrayflows.backend import Array, Backend, backend_of, get_backend, is_array
from arrayflows.backend.transfer import (
    dtype_name,
    is_floating,
    resolve_device,
    resolve_dtype,
    transfer,
)
from arrayflows.structure import flatten
from arrayflows.tree import Module, map_arrays, remembered, walk

M = TypeVar("M", bound=Module)


class Place(NamedTuple):
    """A backend and one of its devices. None leaves the device open."""

    backend: Backend
    device: str | None

    def __str__(self) -> str:
        return self.backend.name + (f" on {self.device}" if self.device else "")


class Holdings(NamedTuple):
    """What a module's arrays have in common.

    Attributes:
        place: Where those are that are not NumPy arrays, if any.
        hosted: Whether some are NumPy arrays.
        only_numbers: Whether those NumPy arrays all stand for Python numbers.
        dtypes: The names of their floating types.
        dtype: The widest of them. Arrays overrule single numbers, and a framework's
            single numbers overrule Python's.
    """

    place: Place | None
    hosted: bool
    only_numbers: bool
    dtypes: frozenset[str]
    dtype: str | None


def as_array(x: Any, name: str) -> Array:
    """Return real numbers as an array: of their own framework, or else of NumPy."""
    if not is_array(x) or _is_hosted(x):
        if hasattr(type(x), "filled"):  # masked entries are missing values
            x = x.astype(np.result_type(x, np.float32)).filled(np.nan)
        try:
            x = np.asarray(x)
            if x.dtype.kind not in "biufcO" or (x.dtype.kind == "O" and not x.ndim):
                raise TypeError(f"got values of type {x.dtype}")
            if x.dtype.kind == "O":
                x = np.fromiter(map(_number, x.flat), np.float64).reshape(x.shape)
            if x.itemsize > 8 and x.dtype.kind == "f":
                x = x.astype(np.float64)
            if not (x.dtype.isnative and x.flags.aligned):  # as in a file's records
                x = x.astype(x.dtype.newbyteorder("="))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be an array of numbers: {error}") from error
    if "complex" in dtype_name(x):
        raise TypeError(f"{name} must hold real numbers, not {dtype_name(x)}.")
    return x


def _number(cell: Any) -> float:
    """An entry of an array of objects, with NaN for every kind of missing value."""
    if isinstance(cell, str | bytes):  # which float() would parse
        raise TypeError(f"it holds text, {cell!r:.40}")
    return np.nan if cell is None or type(cell).__name__ == "NAType" else float(cell)


def _is_hosted(x: Array) -> bool:
    return isinstance(x, (np.ndarray, np.generic))


def _join(place: Place | None, x: Array, owner: str, other: str) -> Place:
    """Where `place` and the array `x` can meet."""
    backend = backend_of(x)
    own = Place(backend, backend.device_of(x))
    if place is None or place == Place(backend, None):
        return own
    if place.backend is not backend or own.device not in (None, place.device):
        device = f", device={own.device!r}" if own.device else ""
        raise TypeError(
            f"{owner} is in {place}, but {other} is in {own}. Move one to the "
            f"other, for example with module.to({backend.name!r}{device})."
        )
    return place


@remembered
def holdings(module: Module) -> Holdings:
    """Summarise where a module's arrays are."""
    place, hosted, only_numbers = None, False, True
    dtypes: list[str] = []
    arrays: list[str] = []
    native: list[str] = []
    for leaf in flatten(module).leaves:
        if _is_hosted(leaf):
            hosted, only_numbers = True, only_numbers and leaf.ndim == 0
        else:
            place = _join(place, leaf, "One of the module's arrays", "another")
        if is_floating(leaf):
            dtypes.append(dtype_name(leaf))
            if leaf.ndim or not _is_hosted(leaf):
                (arrays if leaf.ndim else native).append(dtype_name(leaf))
    widest = max(arrays or native or dtypes) if dtypes else None
    return Holdings(place, hosted, only_numbers, frozenset(dtypes), widest)


def home_of(module: Module, inputs: Sequence[Array] = ()) -> Place:
    """Where a call of `module` on `inputs` runs."""
    held = holdings(module)
    place, owner = held.place, "The module" if held.place else "One input"
    for x in inputs:
        if not _is_hosted(x):
            place = _join(place, x, owner, "the input" if held.place else "another")
            if not (held.place or held.only_numbers or _is_cpu(place.device)):
                _join(Place(get_backend("numpy"), "cpu"), x, "The module", "the input")
    return place or Place(get_backend("numpy"), "cpu")


def _is_cpu(device: str | None) -> bool:
    return device is None or device.startswith("cpu")


def adapt(
    module: M, backend: Backend, device: str | None, dtype: str | None = None
) -> M:
    """Bring a module's NumPy arrays to a call's place, and cast all to its type."""
    held = holdings(module)
    stays = not held.hosted or np.ndarray in backend.array_types
    if stays and (dtype is None or held.dtypes <= {dtype}):
        return module
    return _convert(module, backend, device, dtype)


def _convert(module: M, backend: Backend, device: str | None, dtype: str | None) -> M:
    narrowed = dtype == "float32" or not backend.has_float64()
    if narrowed and "float64" in holdings(module).dtypes:
        for _, node in walk(module):
            if isinstance(node, Module):
                node.check_float32(requested=dtype is not None)
    return map_arrays(
        module,
        lambda x: transfer(x, backend, device, dtype if is_floating(x) else None),
    )


def move(module: M, backend: Any, device: Any, dtype: Any) -> M:
    """Carry out `Module.to`."""
    home = home_of(module)
    target = home.backend if backend is None else get_backend(backend)
    if device is None and home.device in target.devices():
        device = home.device
    dtype = None if dtype is None else resolve_dtype(target, dtype)
    moved = _convert(module, target, resolve_device(target, device), dtype)
    if target is not home.backend and np.ndarray in target.array_types:
        return map_arrays(moved, np.array)  # an optimiser may write into the original
    return moved


def working_dtype(module: Module, x: Array, backend: Backend) -> str:
    """The floating type to compute in: that of `x`, if it has one."""
    name = dtype_name(x)
    if "float" not in name:
        exact = np.ndarray in backend.array_types
        name = "float64" if exact else holdings(module).dtype or "float32"
    return "float64" if name == "float64" and backend.has_float64() else "float32"


def bring_together(
    module: M, x: Any, context: Any, dtype: str | None = None
) -> tuple[M, Array, Array | None]:
    """Put a module and its inputs in one place and one floating type.

    The module is cast to the type of `x`, unless `dtype` says to cast the inputs.
    """
    x = as_array(x, "x")
    context = None if context is None else as_array(context, "context")
    backend, device = home_of(module, [x] if context is None else [x, context])
    if dtype is None:
        dtype = working_dtype(module, x, backend)
        module = adapt(module, backend, device, dtype)
    else:
        module = adapt(module, backend, device)
        dtype = dtype if backend.has_float64() else "float32"
    if context is not None:
        context = transfer(context, backend, device, dtype)
    return module, transfer(x, backend, device, dtype), context
