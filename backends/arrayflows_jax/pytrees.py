"""A module as a pytree: its own arrays, then those of the pytrees that it holds."""

from collections.abc import Iterable, Sequence
from inspect import ismethod
from typing import Any, NamedTuple

import jax
from jax.tree_util import GetAttrKey, Partial, is_tree_node, keystr

from arrayflows.backend import is_array
from arrayflows.structure import Structure, flatten
from arrayflows.tree import BUILT_FROM, Module, remembered, walk


class Layout(NamedTuple):
    """What is static in a module that holds other libraries' pytrees.

    Attributes:
        structure: The module's own, with None in the place of each pytree.
        treedef: That of the pytrees by their paths, down to their parts.
        static: The type and value of each part, or None for a child of the module.
        paths: The keys that lead to each of those children.
    """

    structure: Structure
    treedef: Any
    static: tuple[tuple[type, Any] | None, ...]
    paths: tuple[Any, ...]

    def build(self, children: Sequence[Any]) -> Module:
        """Make the module that has `children`, which need not be arrays."""
        own = len(children) - len(self.paths)
        rest = iter(children[own:])
        held = self.treedef.unflatten([x[1] if x else next(rest) for x in self.static])
        module = self.structure.replace(held).build(children[:own])
        if not _is_data(children[own:]):  # as in a mask, whose leaves would seem static
            module._derived["pytree"] = module._derived[BUILT_FROM] = children, self
        return module


def register(cls: type) -> None:
    """Make a Module class a pytree."""
    jax.tree_util.register_pytree_with_keys(cls, _keyed, _build, _take_apart)


def _build(layout: Structure | Layout, children: Any) -> Module:
    return layout.build(children)


def _take_apart(module: Module) -> tuple[Sequence[Any], Structure | Layout]:
    known = module._derived  # read directly, as every jitted call comes this way
    flat = known.get("flatten") or flatten(module)
    if not flat.structure.opaque:
        return flat
    if "pytree" in known:
        return known["pytree"]
    if not (held := _pytrees(flat.structure)):
        return known.setdefault("pytree", flat)
    try:
        # Parts stay whole, so that NNX sees its own modules, and none goes stale.
        parts, treedef = jax.tree.flatten_with_path(
            held, lambda x: x is not held and _is_data(x)
        )
    except RecursionError:
        raise TypeError(
            f"One of the fields {[*held]} of a {type(module).__name__} refers to an "
            "object that holds it, but a pytree cannot contain itself. Make the "
            "network an object of its own."
        ) from None
    static = tuple([None if _is_data(x) else (type(x), x) for _, x in parts])
    data = {path: x for (path, x), kept in zip(parts, static, strict=True) if not kept}
    layout = Layout(_hollow(module), treedef, static, tuple(data))
    return (*flat.leaves, *data.values()), layout


def _pytrees(structure: Structure) -> dict[str, Any]:
    """The pytrees that a module holds, and the methods of pytrees, by their paths."""
    return {
        path: Partial(x.__func__, x.__self__) if ismethod(x) else x
        for path, x in structure.foreign.items()
        if is_tree_node(type(x.__self__ if ismethod(x) else x))
    }


@remembered
def _hollow(module: Module) -> Structure:
    structure = flatten(module).structure
    return structure.replace(dict.fromkeys(_pytrees(structure)))


def _is_data(tree: Any) -> bool:
    """Whether a pytree holds only arrays, unlike an Equinox MLP with its activation."""
    return all(map(_is_array_like, jax.tree.leaves(tree, _is_array_like)))


def _is_array_like(x: Any) -> bool:
    # An NNX variable counts even if it holds a Python number.
    return is_array(x) or hasattr(type(x), "__jax_array__")


def _keyed(module: Module) -> tuple[Iterable[Any], Structure | Layout]:
    """A module's children under their dotted paths."""
    children, layout = _take_apart(module)
    nodes = walk(flatten(module).structure.numbered())
    paths = [path for path, x in nodes if is_array(x)]
    if isinstance(layout, Layout):
        paths += [keystr(path, simple=True, separator=".") for path in layout.paths]
    return list(zip(map(GetAttrKey, paths), children, strict=True)), layout
