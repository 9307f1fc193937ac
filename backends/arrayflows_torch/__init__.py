"""The torch plugin of arrayflows."""

from arrayflows.backend import Backend, hookimpl


@hookimpl
def arrayflows_backend() -> Backend:
    """Return the torch backend."""
    from arrayflows_torch.backend import TorchBackend

    return TorchBackend()
