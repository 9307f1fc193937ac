"""Random numbers from a JAX key."""

from functools import partial
from numbers import Integral
from typing import Any

import jax
import numpy as np

from arrayflows.backend import Array, Shape


class JaxRandom:
    """Draws from a key, folded with the number of draws so far."""

    def __init__(self, rng: Any, device: Any) -> None:
        if isinstance(rng, Integral):
            rng = np.array(
                divmod(int(rng) % 2**64, 2**32), np.uint32
            )  # as PRNGKey does
        elif not isinstance(rng, jax.Array):
            raise (ValueError if rng is None else TypeError)(
                f"JAX has no global random source: rng must be an integer or a key, not {rng!r}."
            )
        self.key, self.draws = jax.device_put(rng, device), 0

    def _draw(self, sampler: Any, *arguments: Any) -> Array:
        self.draws += 1
        return _draw(self.key, self.draws, sampler, arguments)

    def normal(self, shape: Shape, dtype: Any) -> Array:
        return self._draw(jax.random.normal, shape, dtype)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        return self._draw(jax.random.uniform, shape, dtype)

    def permutation(self, n: int) -> Array:
        return self._draw(jax.random.permutation, n)


@partial(jax.jit, static_argnums=(2, 3))
def _draw(key: Array, draws: int, sampler: Any, arguments: tuple[Any, ...]) -> Array:
    return sampler(jax.random.fold_in(key, draws), *arguments)
