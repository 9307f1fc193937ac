"""The JAX plugin of arrayflows."""

from arrayflows.backend import Backend, hookimpl


@hookimpl
def arrayflows_backend() -> Backend:
    """Return the JAX backend."""
    from arrayflows_jax.backend import JaxBackend

    return JaxBackend()
