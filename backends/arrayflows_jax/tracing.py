"""Telling whether a JAX transformation is under way."""

import jax
from jax.extend.core import find_top_trace

with jax.ensure_compile_time_eval():
    _EAGER = find_top_trace(())


def is_tracing() -> bool:
    """Whether operations now yield tracers, as under `jit` even constants do."""
    return find_top_trace(()) is not _EAGER
