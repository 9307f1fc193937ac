"""The loss of maximum likelihood, and the noise that dropout adds to its batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Backend
from arrayflows.backend.transfer import transfer
from arrayflows.distributions.base import Distribution
from arrayflows.networks import dropout_units, with_dropout
from arrayflows.training.batches import Source
from arrayflows.training.rows import workplace


def negative_log_likelihood(
    flow: Distribution, x: Array, context: Array | None, weights: Array
) -> Array:
    """The weighted sum of −log p over a batch."""
    density = ops.sum_last(flow.log_density(x, context), len(flow.batch_shape))
    return -ops.namespace(x).sum(weights * density)


@dataclass(frozen=True)
class Dropped:
    """That loss, with dropout for the batches that come from `WithDropout`."""

    rate: float

    def __call__(self, flow: Distribution, *batch: Array) -> Array:
        x, context, weights, *uniform = batch
        if uniform:
            flow = with_dropout(flow, uniform[0].mT, self.rate)
        return negative_log_likelihood(flow, x, context, weights)


class WithDropout:
    """Batches that end in one uniform number for each row and hidden unit of a flow."""

    def __init__(
        self,
        batches: Source,
        flow: Distribution,
        backend: Backend,
        seed: tuple[int, ...],
    ) -> None:
        self._batches, self._units = batches, dropout_units(flow)
        self._backend, self._seed, self.steps = backend, seed, batches.steps
        if not self._units:
            raise ValueError(
                f"dropout must be 0 for this {type(flow).__name__}: it acts on the "
                "masked networks of autoregressive layers, and the flow has none."
            )

    def epoch(self, number: int) -> Iterator[tuple[Array | None, ...]]:
        # The 3 sets this stream apart from those of the shuffling and of a recipe.
        seed = int(np.random.default_rng([*self._seed, 3, number]).integers(2**31))
        random = None
        for batch in self._batches.epoch(number):
            x: Array = batch[0]
            device = self._backend.device_of(x)
            store, place = workplace(self._backend, device)
            random = random or store.random(seed, place)
            # Networks keep their rows innermost in memory.
            uniform = random.uniform((self._units, x.shape[0]), store.xp.float32).mT
            yield *batch, transfer(uniform, self._backend, device)
