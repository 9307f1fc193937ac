"""Module: an immutable tree of arrays, and the walks over it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, wraps
from itertools import count
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
)

import numpy as np

from arrayflows.backend import Array, backend_of, is_array
from arrayflows.backend.registry import announce_module, is_compiling

T = TypeVar("T")
PLAIN = (type(None), bool, int, float, str)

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
        if parts := self._derived.get("pytree") or self._derived.get("flatten"):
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


def _skeleton(node: Any, leaves: list[Array]) -> Any:
    """None for an array, (types, value) if static, (type, keys, parts) for a branch.

    Types are kept, because 1, 1.0 and True are equal but need not act alike.
    """
    if is_array(node):
        leaves.append(node)
        return None
    contents = children(node)
    if contents is None:
        items = node if isinstance(node, tuple) else ()
        return (type(node), *[type(item) for item in items]), node
    parts = tuple([_skeleton(child, leaves) for child in contents.values()])
    return type(node), tuple(contents), parts


def _is_foreign(static: Any) -> bool:
    return not isinstance(static, (*PLAIN, tuple))


def _is_opaque(skeleton: Any) -> bool:
    if skeleton is None:
        return False
    if len(skeleton) == 2:
        return _is_foreign(skeleton[1])
    return any(_is_opaque(part) for part in skeleton[2])


def _build(skeleton: Any, leaves: Iterator[Any]) -> Any:
    if skeleton is None:
        return next(leaves)
    if len(skeleton) == 2:
        return skeleton[1]
    cls, keys, parts = skeleton
    contents = {
        key: _build(part, leaves) for key, part in zip(keys, parts, strict=True)
    }
    return assemble(cls, contents)


class Structure:
    """All of a module but its arrays. Equal structures share compiled programs.

    Attributes:
        opaque: Whether it holds a function or object whose state is not in the tree.
    """

    def __init__(self, skeleton: Any) -> None:
        self.skeleton, self.opaque = skeleton, _is_opaque(skeleton)
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = 0 if self.opaque else hash(self.skeleton)
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Structure):
            return NotImplemented
        if self.skeleton is not other.skeleton:
            if self.skeleton != other.skeleton:
                return False
            self.skeleton = other.skeleton  # so that the next comparison is quick
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return Structure, (self.skeleton,)  # hashes differ between processes

    def build(self, leaves: Iterable[Any]) -> Any:
        """Make the module that holds `leaves`, which need not be arrays."""
        leaves = tuple(leaves)
        module = _build(self.skeleton, iter(leaves))
        module._derived["flatten"] = Flat(leaves, self)
        return module

    def numbered(self) -> Any:
        """Make a module to walk, in which each array is its index among the leaves."""
        return _build(self.skeleton, map(np.int64, count()))

    @cached_property
    def foreign(self) -> dict[str, Any]:
        """The functions and objects that make it opaque, by their dotted paths."""
        return {
            path: x
            for path, x in walk(self.numbered())
            if not is_array(x) and children(x) is None and _is_foreign(x)
        }

    def replace(self, values: Mapping[str, Any]) -> "Structure":
        """Return the structure that has other static values at some dotted paths."""
        return flatten(substitute(self.numbered(), values.get)).structure


class Flat(NamedTuple):
    """A module taken apart."""

    leaves: tuple[Array, ...]
    structure: Structure


@remembered
def flatten(module: Module) -> Flat:
    """Split a module into its arrays, in the order of `walk`, and the rest."""
    leaves: list[Array] = []
    skeleton = _skeleton(module, leaves)
    return Flat(tuple(leaves), Structure(skeleton))
