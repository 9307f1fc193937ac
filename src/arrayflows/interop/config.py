"""A module as plain data, for programs that write their own checkpoint files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.backend import get_backend
from arrayflows.io import encoding
from arrayflows.io.container import VERSION
from arrayflows.tree import Module


def to_config(module: Module) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Split a module into a configuration that JSON can hold, and NumPy arrays.

    The arrays are copies, keyed by their dotted paths.

    >>> config, arrays = af.interop.to_config(af.Shift([1.0, 2.0]))
    >>> arrays
    {'shift': array([1., 2.])}
    >>> af.interop.from_config(config, arrays).shift
    array([1., 2.])
    """
    structure, arrays = encoding.encode(checks.instance(module, Module, "module"))
    return {"arrayflows": VERSION, "structure": structure}, _copies(arrays)


def from_config(
    config: Mapping[str, Any],
    arrays: Mapping[str, Any],
    *,
    backend: Any = None,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """Undo `to_config`. As with `load`, no code is run, and bad data is a ValueError.

    Args:
        config: The configuration.
        arrays: Any mapping of the arrays, such as an open `.npz` file or HDF5 group.
        backend, device, dtype: As for `load`.
    """
    if not isinstance(config, Mapping) or {"arrayflows", "structure"} - config.keys():
        raise ValueError(
            "config must be the dict that to_config returns, with the keys "
            f"'arrayflows' and 'structure', not {config!r:.80}."
        )
    if config["arrayflows"] not in range(1, VERSION + 1):
        raise ValueError(
            f"config has format version {config['arrayflows']!r}, and this arrayflows "
            f"reads up to version {VERSION}. Upgrade arrayflows."
        )
    place = get_backend(backend), device, dtype
    try:
        return encoding.decode(config["structure"], _copies(arrays), *place)
    except ValueError as error:
        problem = f"Cannot build a module from config: {error}"
        raise ValueError(problem) from error.__cause__


def _copies(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(arrays[name], order="C") for name in arrays}
