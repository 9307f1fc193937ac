"""The CuPy plugin of arrayflows."""

from arrayflows.backend import Backend, hookimpl


@hookimpl
def arrayflows_backend() -> Backend:
    """Return the CuPy backend."""
    import cupy

    if not cupy.cuda.is_available():
        raise ImportError("CuPy is installed, but finds no GPU with a working driver")
    from arrayflows_cupy.backend import CupyBackend

    return CupyBackend()
