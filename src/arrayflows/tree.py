"""Module: an immutable tree of arrays, and the walks over it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Self,
    TypeVar,
    dataclass_transform,
)

import numpy as np

from arrayflows.backend import Array, backend_of, is_array
from arrayflows.backend.registry import announce_module, is_compiling

T = TypeVar("T")
PLAIN = (type(None), bool, int, float, str)
# Where a module remembers the leaves it was built from, and what can `build` it again.
BUILT_FROM = "built_from"

# The classes that a file may name.
classes: dict[str, type["Module"]] = {}


def is_built_in(cls: type) -> bool:
    """Whether a class is this library's own."""
    return cls.__module__.startswith("arrayflows.")


def class_name(cls: type) -> str:
    """The name of a class in files. Built-in classes may move between modules."""
    return cls.__name__ if is_built_in(cls) else f"{cls.__module__}.{cls.__qualname__}"


def remembered(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """Compute a function of a module once. It must not depend on array values."""
    key = compute.__qualname__

    @wraps(compute)
    def recall(module: Any) -> T:
        if is_compiling():
            return compute(module)
        known = module._derived
        if key not in known:
            known[key] = compute(module)
        return known[key]

    return recall


if TYPE_CHECKING:
    derived = property
else:

    def derived(compute):
        """A property that depends only on a module's structure, computed once."""
        return property(remembered(compute))


class _Field:
    """Lets a field be set once, and reads a wrapped parameter as its value."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None or self.name not in module._contents:
            raise AttributeError(f"The field {self.name!r} has not been set.")
        return _read(module._contents[self.name])

    def __set__(self, module: Any, value: Any) -> None:
        if self.name in module._contents:
            raise dataclasses.FrozenInstanceError(
                f"{type(module).__name__} is immutable, so {self.name!r} cannot be "
                "set again. Use with_parameters to get a changed copy."
            )
        module._contents[self.name] = _seal(value)


def _read(value: Any) -> Any:
    if isinstance(value, Wrapped):
        return value.value
    if isinstance(value, tuple) and value:
        if set(map(type, value)) <= {bool, int, str}:  # a mask may be long
            return value
        return _tuple(type(value), [_read(item) for item in value])
    if type(value) is dict:
        return {key: _read(item) for key, item in value.items()}
    return value


def _tuple(cls: Any, items: Iterable[Any]) -> Any:
    """Make a tuple, which may be a named one."""
    return cls._make(items) if hasattr(cls, "_make") else tuple(items)


def _seal(value: Any) -> Any:
    """Copy mutable containers, so that their owner cannot change the module."""
    if type(value) is list or isinstance(value, tuple):
        return _tuple(type(value), [_seal(item) for item in value])
    if isinstance(value, dict):
        return {key: _seal(item) for key, item in value.items()}
    if isinstance(value, np.str_):  # which is an array too
        return str(value)
    if type(value) not in PLAIN and is_array(value):
        backend_of(value)  # loading a backend introduces modules to its framework
    return value


def _restore(cls: type, contents: dict[str, Any]) -> Any:
    """Unpickle a module, perhaps in a process that has loaded no backend yet."""
    return assemble(cls, _seal(contents))


@dataclass_transform(eq_default=False)
class Module:
    """A frozen dataclass whose fields are arrays, modules, or static values.

    Floating arrays are trainable unless wrapped in `Const`. Fields may be tuples
    or dicts of these. A subclass gets a constructor from its annotations, or
    writes its own and sets each field once.

    >>> class Line(af.Module):
    ...     slope: np.ndarray
    ...     intercept: np.ndarray
    >>> line = Line(np.ones(2), af.Const(np.zeros(2)))
    >>> list(af.parameters(line))
    ['slope']
    """

    __slots__ = ("__dict__", "__weakref__", "_contents", "_derived")
    if TYPE_CHECKING:
        _derived: ClassVar[dict[str, Any]]  # not a field: see `remembered`
        _contents: ClassVar[dict[str, Any]]  # the fields, as they are stored

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        generate = "__init__" not in own and bool(cls.__annotations__)
        dataclasses.dataclass(cls, init=generate, repr=False, eq=False)
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            setattr(cls, field.name, _Field(field.name))
        classes[class_name(cls)] = cls
        announce_module(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = object.__new__(cls)
        object.__setattr__(module, "_derived", {})
        object.__setattr__(module, "_contents", {})
        if not is_compiling():  # torch 2.11's compiler cannot follow a `__dict__`
            object.__setattr__(module, "__dict__", module._contents)
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in getattr(self, "__dataclass_fields__", ()):
            raise dataclasses.FrozenInstanceError(
                f"{type(self).__name__} has no field {name!r}; annotate it first."
            )
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # A mask made by JAX has leaves that are not arrays, and would seem static.
        if parts := self._derived.get(BUILT_FROM):
            leaves, layout = parts
            if not all(map(is_array, leaves)):
                return layout.build, (leaves,)
        return _restore, (type(self), self._contents)

    def __repr__(self) -> str:
        from arrayflows.summary import summarise

        return summarise(self)

    def to(self, backend: Any = None, *, device: Any = None, dtype: Any = None) -> Self:
        """Return a copy on another backend, device or floating type.

        What is not named stays as it is, where the new backend allows.

        >>> flow = af.NSF(2).to("numpy", dtype="float64")
        """
        from arrayflows.placement import move

        return move(self, backend, device, dtype)

    def check_float32(self, requested: bool) -> None:
        """Raise ValueError if this module must not be narrowed to float32.

        `requested` is false when the backend, and not the user, demands it.
        """


class Wrapped(Module):
    """A parameter that its owner reads as `value`."""

    @property
    def value(self) -> Array:
        """The array that this parameter stands for."""
        raise NotImplementedError


def stored(module: Module) -> dict[str, Any]:
    """A module's fields by name, with its parameters still wrapped."""
    return module._contents


def children(node: Any) -> Mapping[Any, Any] | None:
    """The contents of a branch by key, or None for an array or a static value."""
    if isinstance(node, Module):
        return node._contents
    if type(node) is dict:
        return node
    if isinstance(node, tuple) and not all(isinstance(item, PLAIN) for item in node):
        keys = getattr(type(node), "_fields", range(len(node)))
        return dict(zip(keys, node, strict=True))
    return None


def assemble(cls: Any, contents: Mapping[Any, Any]) -> Any:
    """Build a branch from its contents, without running its constructor."""
    if issubclass(cls, tuple):
        return _tuple(cls, contents.values())
    if cls is dict:
        return dict(contents)
    module = cls.__new__(cls)
    module._contents.update(contents)
    return module


def walk(
    node: Any, skip: type | tuple[type, ...] = (), path: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield every node with its dotted path, but nothing inside a `skip` instance."""
    yield path, node
    if not isinstance(node, skip):
        for key, child in (children(node) or {}).items():
            yield from walk(child, skip, f"{path}.{key}" if path else str(key))


def by_path(nodes: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Key some of the nodes that `walk` yields by their paths, losing none."""
    found: dict[str, T] = {}
    for path, node in nodes:
        if path in found:
            raise ValueError(
                f"Two parts of this module have the dotted path {path!r}, as the dict "
                "keys 1 and '1' would give. Rename one."
            )
        found[path] = node
    return found


def substitute(node: T, replace: Callable[[str, Any], Any], path: str = "") -> T:
    """Rebuild a tree from the top. `replace(path, node)` returns a node to keep it."""
    new = replace(path, node)
    contents = children(node)
    if new is not node or contents is None:
        return new
    rebuilt = {
        key: substitute(child, replace, f"{path}.{key}" if path else str(key))
        for key, child in contents.items()
    }
    return assemble(type(node), rebuilt)


def map_arrays(node: T, function: Callable[[Array], Any]) -> T:
    """Apply `function` to every array in a tree."""
    return substitute(node, lambda _, item: function(item) if is_array(item) else item)
