"""Declaring, reading, replacing and differentiating a module's parameters."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape, backend_of, get_backend, is_array
from arrayflows.backend.transfer import dtype_name, is_floating, transfer
from arrayflows.placement import adapt, as_array, home_of
from arrayflows.tree import Module, Wrapped, by_path, stored, substitute, walk

M = TypeVar("M", bound=Module)
_checking = ContextVar("arrayflows_checking", default=True)


class Const(Wrapped):
    """A parameter that training leaves as it is.

    >>> list(af.parameters(af.Affine(0.0, af.Const(2.0))))
    ['shift']
    """

    array: Array

    def __init__(self, value: Any) -> None:
        self.array = _floating(value, "value")

    @property
    def value(self) -> Array:
        """The fixed array."""
        return ops.stop_gradient(self.array)


class Constrained(Wrapped):
    """A parameter with the value `constraint(raw)`, trained through `raw`.

    Args:
        raw: A value, or a shape to fill with zeros.
        constraint: A bijection, or any function of an array. A module that holds
            a function cannot be saved.

    >>> scale = af.Constrained(np.zeros(2), af.Softplus())
    >>> af.Scale(scale).scale.round(3)
    array([0.693, 0.693])
    """

    raw: Array
    constraint: Callable[[Array], Array]

    def __init__(self, raw: Any, constraint: Callable[[Array], Array]) -> None:
        if not callable(constraint) or isinstance(constraint, type):
            raise TypeError(
                f"constraint must be a function, or a bijection such as Softplus(), "
                f"not {constraint!r}."
            )
        self.raw = parameter(raw, "raw")
        self.constraint = constraint

    @property
    def value(self) -> Array:
        """The constrained array."""
        return self.constraint(self.raw)


class Positive(Wrapped):
    """A parameter that is trained through its logarithm."""

    log: Array

    @property
    def value(self) -> Array:
        """The positive array."""
        return ops.namespace(self.log).exp(self.log)


def is_shape(given: Any) -> bool:
    """Whether a parameter was given as a shape."""
    return isinstance(given, tuple) and all(
        isinstance(size, (int, np.integer)) for size in given
    )


def _floating(given: Any, name: str) -> Array:
    x = as_array(given, name)
    if is_floating(x):
        return x
    backend = backend_of(x)
    return transfer(x, backend, dtype="float64" if backend.has_float64() else "float32")


def parameter(given: Any, name: str = "parameter") -> Array:
    """Turn a shape, a value, a `Const` or a `Constrained` into a module's field.

    A shape gives trainable zeros on the default backend.

    >>> af.parameter((2,))
    array([0., 0.], dtype=float32)
    """
    if isinstance(given, Wrapped):
        return given
    if is_shape(given):
        if min(given, default=1) < 1:
            raise ValueError(
                f"A tuple of integers is the shape of {name}, whose sizes must be at "
                f"least 1, not {given}. For values, pass the list {list(given)}."
            )
        shape = checks.counts(given, f"the shape of {name}")
        return get_backend().asarray(np.zeros(shape, np.float32))
    return _floating(given, name)


def positive_parameter(given: Any, name: str = "parameter") -> Array:
    """Like `parameter`, for a value that must stay positive. A shape gives ones.

    >>> af.positive_parameter((2,)).value
    array([1., 1.], dtype=float32)
    """
    field = parameter(given, name)
    if is_shape(given):
        return Positive(field)
    require(field, name, "positive", lambda x: x > 0)
    require(field, name, "finite", np.isfinite)
    if isinstance(field, Wrapped):
        return field
    backend = backend_of(field)
    return Positive(backend.call(backend.xp.log, field))


def nonzero_parameter(given: Any, name: str = "parameter") -> Array:
    """Like `parameter`, for a factor of either sign. A shape gives positive ones."""
    if is_shape(given):
        return positive_parameter(given, name)
    field = parameter(given, name)
    require(field, name, "nonzero", lambda x: abs(x) > 0)
    return field


def joint_shape(module: Module) -> Shape:
    """The shape that the arrays in a module's own fields broadcast to."""
    fields = {name: getattr(module, name) for name in stored(module)}
    shapes = {name: tuple(x.shape) for name, x in fields.items() if is_array(x)}
    try:
        return ops.broadcast_shapes((), *shapes.values())
    except ValueError:
        raise ValueError(
            f"The parameters of {type(module).__name__} must broadcast together, "
            f"but their shapes are {shapes}."
        ) from None


def require(
    field: Array, name: str, quality: str, has_it: Callable[[Array], Array]
) -> None:
    """Raise ValueError for a wrong entry, where looking neither waits nor breaks."""
    value = field.value if isinstance(field, Wrapped) else field
    backend = backend_of(value)
    if backend.is_traced([value]) or backend.device_of(value) != "cpu":
        return
    if _checking.get():
        entries = backend.to_numpy(value)
        if (wrong := entries[~has_it(entries)]).size:
            raise ValueError(f"{name} must be {quality}, but holds {wrong[0]}.")


@contextmanager
def predicting() -> Iterator[None]:
    """Suspend `require` while parameters come from data: a bad row is no error."""
    token = _checking.set(False)
    try:
        yield
    finally:
        _checking.reset(token)


def check_module(given: Any) -> None:
    """Raise TypeError unless `given` is a module."""
    if not isinstance(given, Module):
        raise TypeError(
            f"module must be a Module, not {type(given).__name__}. To treat several "
            "as one, make them the fields of a Module subclass."
        )


def parameters(module: Module) -> dict[str, Array]:
    """Return the trainable arrays of a module by their dotted paths.

    >>> af.parameters(af.Shift(np.array([1.0, 2.0])))
    {'shift': array([1., 2.])}
    """
    check_module(module)
    nodes = walk(module, skip=Const)
    return by_path((path, x) for path, x in nodes if is_array(x) and is_floating(x))


def with_parameters(module: M, values: Mapping[str, Any]) -> M:
    """Return a copy of a module in which some trainable arrays are replaced.

    A new value keeps the shape and floating type of the old one, and NumPy
    values go to its backend and device.

    >>> af.with_parameters(af.Shift((2,)), {"shift": [1, 2]}).shift
    array([1., 2.], dtype=float32)
    """
    old, new = parameters(module), {}
    for path, given in values.items():
        if path not in old:
            known = ", ".join([*old][:8]) + (", ..." if len(old) > 8 else "")
            raise KeyError(f"{path!r} is not a trainable parameter; they are: {known}")
        value, backend = as_array(given, path), backend_of(old[path])
        if value.shape != old[path].shape:
            raise ValueError(
                f"{path} has shape {tuple(old[path].shape)}, "
                f"but its new value has shape {tuple(value.shape)}."
            )
        if backend_of(value) is backend or isinstance(value, np.ndarray):
            device, dtype = backend.device_of(old[path]), dtype_name(old[path])
            value = transfer(value, backend, device, dtype)
        new[path] = value
    return substitute(module, lambda path, node: new.get(path, node))


def freeze(module: M) -> M:
    """Return a copy of a module with no trainable parameters.

    >>> af.parameters(af.freeze(af.NSF(2)))
    {}
    """
    return _frozen(module, parameters(module))


def freeze_fields(module: M, owner: type, *fields: str) -> M:
    """Like `freeze`, for just these fields of the parts that are of class `owner`."""
    owners = [path for path, node in walk(module) if isinstance(node, owner)]
    starts = tuple(f"{at}.{field}.".lstrip(".") for at in owners for field in fields)
    paths = {path for path in parameters(module) if f"{path}.".startswith(starts)}
    return _frozen(module, paths) if paths else module


def _frozen(module: M, paths: Container[str]) -> M:
    return substitute(module, lambda path, node: Const(node) if path in paths else node)


def value_and_grad(
    function: Callable[..., Array],
) -> Callable[..., tuple[Array, dict[str, Array]]]:
    """Differentiate `function(module, *args)`, a scalar, in the module's parameters.

    The new function returns the value, and the gradients keyed as by `parameters`.

    >>> loss = lambda shift, x: (shift.forward(x) ** 2).sum()
    >>> value, grads = af.value_and_grad(loss)(af.Shift(1.0), np.array([2.0]))
    >>> float(value), float(grads["shift"])
    (9.0, 6.0)
    """

    def differentiated(module: Module, *args: Any, **kwargs: Any) -> Any:
        check_module(module)
        arrays = [x for x in (*args, *kwargs.values()) if is_array(x)]
        backend, device = home_of(module, arrays)
        module = adapt(module, backend, device)
        trainable = parameters(module)

        def scalar(arrays: list[Array]) -> Array:
            values = dict(zip(trainable, arrays, strict=True))
            value = function(with_parameters(module, values), *args, **kwargs)
            if getattr(value, "shape", None) != ():
                got = getattr(value, "shape", type(value).__name__)
                raise ValueError(f"The function must return a scalar array, not {got}.")
            return value

        value, gradients = backend.value_and_grad(scalar, list(trainable.values()))
        return value, dict(zip(trainable, gradients, strict=True))

    return differentiated
