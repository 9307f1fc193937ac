"""The NumPy plugin of arrayflows."""

from arrayflows.backend import Backend, hookimpl


@hookimpl
def arrayflows_backend() -> Backend:
    """Return the NumPy backend."""
    from arrayflows_numpy.backend import NumpyBackend

    return NumpyBackend()
