"""Finding backends through entry points, and choosing one for an array."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from arrayflows.backend.protocol import Array, Backend

hookspec = pluggy.HookspecMarker("arrayflows")
hookimpl = pluggy.HookimplMarker("arrayflows")

_EXTRAS = {"torch": "torch", "jax": "jax", "cupy": "cupy13"}


class Hooks:
    """What a plugin, named by an entry point in the group `arrayflows`, provides."""

    @hookspec(firstresult=True)
    def arrayflows_backend(self) -> Backend | None:
        """Return the backend, or raise ImportError saying why it cannot run."""


_by_name: dict[str, Backend] = {}
_by_type: dict[type, Backend] = {}
_module_classes: list[type] = []
_compilers: list[Callable[[], bool]] = []
_loading = threading.RLock()
_default: ContextVar[str | None] = ContextVar("arrayflows_backend", default=None)


@cache
def plugins() -> dict[str, EntryPoint]:
    """The installed plugins by name, without loading any."""
    return {entry.name: entry for entry in entry_points(group="arrayflows")}


def _load(name: str) -> Backend:
    if name not in plugins():
        raise ValueError(f"Unknown backend {name!r}; expected one of {[*plugins()]}.")
    # One manager for each plugin, so that a broken plugin spoils no other.
    manager = pluggy.PluginManager("arrayflows")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(plugins()[name].load(), name)
        backend: Backend | None = manager.hook.arrayflows_backend()
        if backend is None:
            raise ImportError("its plugin returned no backend")
    except Exception as error:
        message = f"The {name} backend is unavailable: {error}."
        if isinstance(error, ModuleNotFoundError) and name in _EXTRAS:
            message += f" Install it with: pip install 'arrayflows[{_EXTRAS[name]}]'"
        raise ImportError(message) from error
    for cls in _module_classes:
        backend.register_module(cls)
    if backend.is_compiling:
        _compilers.append(backend.is_compiling)
    return claim_arrays(backend)


def claim_arrays(backend: Backend) -> Backend:
    """Send a backend's arrays to it. A tracer, being no plugin, calls this itself."""
    _by_type.update(dict.fromkeys(backend.array_types, backend))
    return backend


def announce_module(cls: type) -> None:
    """Tell present and future backends of a Module class."""
    with _loading:
        _module_classes.append(cls)
        for backend in _by_name.values():
            backend.register_module(cls)


def is_compiling() -> bool:
    """Whether a compiler is tracing Python itself, and would recompile for a cache."""
    for check in _compilers:  # noqa: SIM110 (a generator costs more than the checks)
        if check():
            return True
    return False


def is_array(x: Any) -> bool:
    """Whether `x` is an array of some framework."""
    cls = type(x)
    return hasattr(cls, "__array_namespace__") or (
        hasattr(cls, "__dlpack__") and hasattr(cls, "dtype")
    )


def backend_of(x: Array) -> Backend:
    """The backend that owns an array."""
    cls = type(x)
    if cls in _by_type:
        return _by_type[cls]
    # Plugins are loaded only until one claims the array, so try the likely first.
    likely: Callable[[str], bool] = cls.__module__.startswith
    names = plugins() if is_array(x) else ()
    for name in sorted(names, key=lambda n: (n not in _by_name, not likely(n))):
        try:
            backend = get_backend(name)
        except ImportError:
            if likely(name):
                raise
            continue
        if isinstance(x, backend.array_types):
            return _by_type.setdefault(cls, backend)
    raise TypeError(
        f"No backend handles arrays of type {cls.__module__}.{cls.__name__}."
    )


def get_backend(name_or_array: Any = None) -> Backend:
    """Return a backend by name, the backend of an array, or the default.

    The default is set by `use_backend`, else by the environment variable
    `ARRAYFLOWS_BACKEND`, and is otherwise NumPy.

    >>> af.get_backend(np.zeros(3)).name
    'numpy'
    """
    if isinstance(name_or_array, Backend):
        return name_or_array
    if is_array(name_or_array):
        return backend_of(name_or_array)
    name = name_or_array
    if name is None:
        name = _default.get() or os.environ.get("ARRAYFLOWS_BACKEND") or "numpy"
    if not isinstance(name, str):
        raise TypeError(
            f"backend must be a name or an array, not {type(name).__name__}."
        )
    if name not in _by_name:
        with _loading:
            _by_name[name] = _by_name.get(name) or _load(name)
    return _by_name[name]


def available_backends() -> list[str]:
    """Name the backends that can run here. This imports their frameworks.

    >>> "numpy" in af.available_backends()
    True
    """
    names = []
    for name in plugins():
        with suppress(ImportError):
            names.append(get_backend(name).name)
    return names


@contextmanager
def use_backend(name: str) -> Iterator[Backend]:
    """Make `name` the default backend for constructors in this thread or task.

    >>> with af.use_backend("numpy"):
    ...     flow = af.NSF(2)
    """
    backend = get_backend(name)
    token = _default.set(backend.name)
    try:
        yield backend
    finally:
        _default.reset(token)
