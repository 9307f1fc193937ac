"""Saving and loading."""

import os
from typing import Any

from arrayflows.backend import get_backend
from arrayflows.io import container, encoding
from arrayflows.io.atomic import replacing
from arrayflows.tree import Module

__all__ = ["load", "save"]


def save(module: Module, path: str | os.PathLike[str]) -> None:
    """Write a module to one safetensors file, which any backend can load.

    The file appears whole or not at all, so a failed save leaves an old one as it
    was. A module that holds a function or a native network is a TypeError.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "shift.safetensors")
    ...     af.save(af.Shift([1.0, 2.0]), path)
    ...     af.load(path).shift
    array([1., 2.])
    """
    if not isinstance(module, Module):
        raise TypeError(
            f"module must be a Module, not {type(module).__name__}. "
            "The call is save(module, path)."
        )
    structure, arrays = encoding.encode(module)
    with replacing(path) as file:
        container.write(file, structure, arrays)


def load(
    path: str | os.PathLike[str],
    *,
    backend: Any = None,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """Read a module that `save` wrote. No code from the file is run.

    Args:
        path: The file. If it is damaged, foreign, in a newer format, or names a
            class that has not been imported, the error is a ValueError.
        backend: Where to put the module; the default backend if None.
        device, dtype: As for `Module.to`. Types stay as saved if None.
    """
    backend = get_backend(backend)
    with open(path, "rb") as file:
        try:
            return encoding.decode(*container.read(file), backend, device, dtype)
        except ValueError as error:
            raise ValueError(f"Cannot load {file.name}: {error}") from error.__cause__
