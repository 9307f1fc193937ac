"""Telling whether a JAX transformation is under way."""

import jax
from jax.extend.core import find_top_trace

with jax.core.eval_context():  # the backend may be first loaded inside a `jit`
    _EAGER = find_top_trace(())


def is_tracing() -> bool:
    """Whether operations now yield tracers, as under `jit` even constants do."""
    return find_top_trace(()) is not _EAGER
