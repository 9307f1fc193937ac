"""Random numbers from a JAX key."""

import math
from functools import partial
from numbers import Integral
from typing import Any

import jax
import numpy as np

from arrayflows.backend import Array, Shape
from arrayflows.backend.rows import round_up
from arrayflows_jax.rows import adopt
from arrayflows_jax.tracing import is_tracing


class JaxRandom:
    """Draws from a key, folded with the number of draws so far."""

    def __init__(self, rng: Any, device: Any) -> None:
        if isinstance(rng, Integral):
            rng = np.array(divmod(int(rng) % 2**64, 2**32), np.uint32)  # as PRNGKey
        elif not isinstance(rng, jax.Array):
            raise (ValueError if rng is None else TypeError)(
                "JAX has no global random source, so rng must be an integer or a key, "
                f"not {rng!r}."
            )
        elif not rng.ndim and jax.numpy.issubdtype(rng.dtype, np.integer):
            rng = jax.random.PRNGKey(rng)  # a seed, as `jit` passes it on
        self.device, self.draws = device, 0
        self.on_host = not is_tracing() and getattr(device, "platform", "") == "cpu"
        if self.on_host and isinstance(rng, np.ndarray):
            self.key = adopt(rng, device)
        elif self.on_host and rng.devices() == {device}:
            self.key = rng
        else:
            self.key = jax.device_put(rng, device)

    def _draw(self, sampler: Any, *arguments: Any) -> Array:
        self.draws += 1
        return _draw(self.key, self.draws, sampler, arguments)

    def _fill(self, sampler: Any, shape: Shape, dtype: Any) -> Array:
        if not self.on_host:
            return self._draw(sampler, shape, dtype)
        # A longer draw begins with the same numbers, so a few lengths serve all shapes.
        size = math.prod(shape)
        numbers = self._draw(sampler, (_length_for(size),), dtype)
        return adopt(np.asarray(numbers)[:size].reshape(shape), self.device)

    def normal(self, shape: Shape, dtype: Any) -> Array:
        return self._fill(jax.random.normal, shape, dtype)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        return self._fill(jax.random.uniform, shape, dtype)

    def permutation(self, n: int) -> Array:
        return self._draw(jax.random.permutation, n)


def _length_for(size: int) -> int:
    """A power of two, or three quarters of one where the surplus would cost time."""
    length = max(round_up(size), 64)
    return 3 * length // 4 if 2**13 <= size <= 3 * length // 4 else length


@partial(jax.jit, static_argnums=(2, 3))
def _draw(key: Array, draws: int, sampler: Any, arguments: tuple[Any, ...]) -> Array:
    return sampler(jax.random.fold_in(key, draws), *arguments)
