"""Taking a module apart into its arrays and all the rest, and building it again."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from arrayflows.backend import Array, is_array
from arrayflows.tree import (
    BUILT_FROM,
    PLAIN,
    Module,
    assemble,
    by_path,
    children,
    remembered,
    substitute,
    walk,
)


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
        module._derived["flatten"] = module._derived[BUILT_FROM] = Flat(leaves, self)
        return module

    def numbered(self) -> Any:
        """Make a module to walk, in which each array is its index among the leaves."""
        return _build(self.skeleton, map(np.int64, count()))

    @cached_property
    def foreign(self) -> dict[str, Any]:
        """The functions and objects that make it opaque, by their dotted paths."""
        return by_path(
            (path, x)
            for path, x in walk(self.numbered())
            if not is_array(x) and children(x) is None and _is_foreign(x)
        )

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
