"""What a file may build: classes that the program has defined, with fitting fields."""

import dataclasses
import reprlib
from collections.abc import Callable
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from arrayflows.frames import FITTED_NAMES
from arrayflows.tree import Module, assemble, class_name, classes


def fields_of(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    """The fields of a module class, by name."""
    return {field.name: field for field in dataclasses.fields(cls)}


def is_named_tuple(cls: type) -> bool:
    """Whether `namedtuple` or `NamedTuple` made this class, or one that it extends."""
    return issubclass(cls, tuple) and hasattr(cls, "_make") and hasattr(cls, "_fields")


def build_module(name: str, contents: dict[str, Any]) -> Module:
    """Make a module without its constructor. Absent fields take their defaults."""
    if name not in classes:
        raise _unknown(name)
    fields = fields_of(classes[name])
    hints = {key: field.type for key, field in fields.items()}
    hints[FITTED_NAMES] = tuple[tuple[str, ...] | None, tuple[str, ...] | None]
    if unknown := contents.keys() - hints.keys():
        raise ValueError(
            f"its {name} has the fields {reprlib.repr(sorted(unknown))}, "
            f"but that class has only {[*fields]}."
        )
    built_in = "." not in name  # others' annotations need not be true
    for key, value in contents.items():
        if built_in and not _fits(value, hints[key]):
            raise ValueError(
                f"the field {key!r} of its {name} is malformed: it cannot hold "
                f"this {type(value).__name__}."
            )
    module = assemble(classes[name], contents)
    for key, field in fields.items():
        if key not in contents:
            setattr(module, key, _default(field, name))
    return module


def build_named_tuple(name: str, contents: dict[str, Any]) -> tuple[Any, ...]:
    """Make a named tuple of the class by this name that was defined last."""
    candidates: list[Any] = [tuple]
    for cls in candidates:
        candidates += type.__subclasses__(cls)
    found = [c for c in candidates if is_named_tuple(c) and class_name(c) == name]
    if not found:
        raise _unknown(name)
    cls = found[-1]
    values = cls._field_defaults | contents
    if values.keys() != set(cls._fields):
        raise ValueError(
            f"its {name} has the fields {reprlib.repr([*contents])}, "
            f"but that class has {[*cls._fields]}."
        )
    return tuple.__new__(cls, [values[key] for key in cls._fields])


def _unknown(name: str) -> ValueError:
    advice = "Upgrade arrayflows, or import the part of it that defines the class."
    if "." in name:
        advice = "Import the module that defines it, then load again."
    return ValueError(f"it needs the unknown class {name[:200]!r}. {advice}")


def _default(field: dataclasses.Field[Any], owner: str) -> Any:
    if field.default is not dataclasses.MISSING:
        return field.default
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    raise ValueError(f"its {owner} lacks the field {field.name!r}, with no default.")


def _fits(value: Any, hint: Any) -> bool:
    """Whether a value is of the kind that an annotation states."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Any:  # an array, or a module or None in the place of one
        return isinstance(value, np.ndarray | Module | None)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Callable:
        return callable(value)
    if kind in (bool, int, float) and isinstance(value, np.ndarray):
        return not value.ndim  # it was a NumPy scalar
    if kind is tuple and parts and isinstance(value, tuple):
        if parts[-1] is not ...:
            return len(value) == len(parts) and all(map(_fits, value, parts))
        if parts[0] in (bool, int, str):  # masks and orders are long
            value = {type(item): item for item in value}.values()
        return all(_fits(item, parts[0]) for item in value)
    if kind is float:
        return isinstance(value, int | float)
    return not isinstance(kind, type) or isinstance(value, kind)
