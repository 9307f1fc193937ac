"""Modules that any backend can compute, and their arrays as NumPy sees them."""

from arrayflows.backend import Array, Backend
from arrayflows.backend.protocol import Settled
from arrayflows.backend.transfer import to_host
from arrayflows.placement import holdings, home_of
from arrayflows.structure import flatten
from arrayflows.tree import Module, is_built_in, remembered, walk


@remembered
def is_portable(module: Module) -> bool:
    """A user's class may be written for one framework, as may a short floating type."""
    classes = {type(node) for _, node in walk(module) if isinstance(node, Module)}
    return (
        all(map(is_built_in, classes))
        and not flatten(module).structure.opaque
        and holdings(module).dtypes <= {"float32", "float64"}
    )


def stand_in_for(
    module: Module, backend: Backend, device: str | None
) -> Backend | None:
    """The backend that computes in the place of this one, on views of its arrays."""
    return backend.stand_in() if device == "cpu" and is_portable(module) else None


def host_views(module: Module) -> tuple[Array, ...]:
    """The leaves of a module on the CPU, as NumPy arrays that share their memory."""
    return _lasting_views(module) or _views(module)


def _views(module: Module) -> tuple[Array, ...]:
    return tuple(map(to_host, flatten(module).leaves))


@remembered
def _lasting_views(module: Module) -> Settled | None:
    return None if home_of(module).backend.rebinds else Settled(_views(module))
