"""A module as JSON and a dict of arrays.

None, booleans, integers, strings and finite floats stand for themselves, and a list
for a tuple. The rest are objects: {"float": "inf"}, {"array": name, "shape": [...]},
{"dict": [[key, value], ...]}, {"class": name, "fields": {name: value, ...}}, and the
same with "tuple" for "class" in the case of a named tuple.
"""

import math
import reprlib
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from arrayflows.backend import Array, Backend, backend_of, is_array
from arrayflows.backend.transfer import dtype_name
from arrayflows.io import schema
from arrayflows.tree import PLAIN, Module, children, class_name, stored

MAX_DEPTH = 100
_DTYPES = {"bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}

Arrays = dict[str, np.ndarray]
Keys = tuple[Any, ...]  # the way from the root to a node


def encode(module: Module) -> tuple[Any, Arrays]:
    """Split a module into what JSON can hold, and its arrays by dotted path."""
    arrays: Arrays = {}
    return _encode(module, (), arrays), arrays


def decode(
    structure: Any, arrays: Arrays, backend: Backend, device: Any, dtype: Any
) -> Module:
    """Undo `encode`, using up `arrays`, and move the module. No constructor is run."""
    for name, x in arrays.items():
        if x.dtype.name not in _DTYPES:
            raise ValueError(f"its array {name!r:.200} has the type {x.dtype.name}.")
    module = _decode(structure, (), arrays)
    if not isinstance(module, Module):
        raise ValueError(f"it holds a {type(module).__name__}, not a module.")
    if arrays:
        raise ValueError(f"its arrays {reprlib.repr([*arrays])} belong to no field.")
    try:
        return module.to(backend, device=device, dtype=dtype)
    except (AttributeError, LookupError, NotImplementedError, TypeError) as error:
        # A module may read its own fields to say whether it can be narrowed.
        raise ValueError(f"its fields do not fit together: {error}") from error


def _dotted(path: Keys) -> str:
    return ".".join(map(str, path))


def _encode(node: Any, path: Keys, arrays: Arrays) -> Any:
    def part(key: Any, item: Any) -> Any:
        return _encode(item, (*path, key), arrays)

    if len(path) > MAX_DEPTH:
        raise ValueError(f"Cannot save a module nested more than {MAX_DEPTH} deep.")
    if type(node) is float and not math.isfinite(node):
        return {"float": str(node)}
    if type(node) in PLAIN or isinstance(node, np.str_):
        return node
    if is_array(node):
        return {"array": _store(node, _dotted(path), arrays), "shape": [*node.shape]}
    if type(node) is tuple:
        return [part(index, item) for index, item in enumerate(_items(node))]
    if schema.is_named_tuple(type(node)):
        pairs = zip(node._fields, _items(node), strict=True)
        fields = {name: part(name, item) for name, item in pairs}
        return {"tuple": class_name(type(node)), "fields": fields}
    if type(node) is dict:
        return {"dict": [[part(key, _key(key)), part(key, node[key])] for key in node]}
    if isinstance(node, Module):
        if unset := schema.fields_of(type(node)).keys() - stored(node).keys():
            raise TypeError(
                f"Cannot save {type(node).__name__}: it never set {sorted(unset)}."
            )
        fields = {name: part(name, item) for name, item in stored(node).items()}
        return {"class": class_name(type(node)), "fields": fields}
    advice = (
        "Replace it by a bijection, a built-in network, or your own Module subclass "
        "with a __call__ method; or store af.parameters(module) and rebuild in code."
        if callable(node)
        else "Fields may hold arrays, modules, tuples, dicts, numbers, text and None."
    )
    raise TypeError(
        f"Cannot save the field {_dotted(path)!r}, which holds a "
        f"{type(node).__name__}: a file holds data, never code. {advice}"
    )


def _items(node: tuple[Any, ...]) -> tuple[Any, ...]:
    """The NumPy floats of a static tuple are not parameters, and must not become so."""
    return _key(tuple(node)) if children(node) is None else node


def _key(key: Any) -> Any:
    """A NumPy scalar finds the same entry as the Python value that it equals."""
    if type(key) is tuple:
        return tuple(map(_key, key))
    return key.item() if isinstance(key, np.generic) else key


def _store(x: Array, name: str, arrays: Arrays) -> str:
    # NumPy's own name for a type leaves out the byte order.
    if getattr(x.dtype, "name", dtype_name(x)) not in _DTYPES:
        raise TypeError(
            f"Cannot save the field {name!r}, an array of type {dtype_name(x)}. "
            "Files hold booleans, integers, float16, float32 and float64."
        )
    while name in arrays or name == "__metadata__":  # dict keys may hold dots
        name += "'"
    arrays[name] = backend_of(x).to_numpy(x)
    return name


def _decode(node: Any, path: Keys, arrays: Arrays) -> Any:
    def part(key: Any, item: Any) -> Any:
        return item if type(item) in PLAIN else _decode(item, (*path, key), arrays)

    def parts(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: part(key, item) for key, item in fields.items()}

    if len(path) > MAX_DEPTH:
        raise ValueError(f"its structure is nested more than {MAX_DEPTH} deep.")
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return tuple([part(index, item) for index, item in enumerate(node)])
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"array": str(name)} if name in arrays:
            x = arrays.pop(name)  # used once, so that a small file stays small
            if node.get("shape", [*x.shape]) != [*x.shape]:  # the first files had none
                raise ValueError(
                    f"its array {name!r:.200} has the shape {[*x.shape]}, but the "
                    f"module was saved with {reprlib.repr(node['shape'])}."
                )
            return x
        case {"dict": list(pairs)} if all(type(pair) is list for pair in pairs):
            items = [
                tuple([part(index, item) for item in pair])
                for index, pair in enumerate(pairs)
            ]
            with suppress(TypeError, ValueError):  # not pairs, or not hashable
                if _hash_apart([key for key, _ in items]):
                    return dict(items)
        case {"class": str(name), "fields": dict(fields)}:
            return schema.build_module(name, parts(fields))
        case {"tuple": str(name), "fields": dict(fields)}:
            return schema.build_named_tuple(name, parts(fields))
    where = f"{_dotted(path)!r:.200}"
    raise ValueError(f"its field {where} is malformed: {reprlib.repr(node):.200}")


def _hash_apart(keys: list[Any]) -> bool:
    """A dict of keys that were chosen to share a hash takes quadratic time to make."""
    return max(Counter(map(hash, keys)).values(), default=0) <= 256
