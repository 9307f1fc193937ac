"""The loss of maximum likelihood, and the noise that dropout adds to its batches."""

from dataclasses import dataclass

from arrayflows import ops
from arrayflows.backend import Array, Random
from arrayflows.backend.transfer import transfer
from arrayflows.distributions.base import Distribution
from arrayflows.networks import dropout_units, with_dropout
from arrayflows.training.batches import Batches
from arrayflows.training.noisy import Batch, Noisy, Stream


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


class WithDropout(Noisy):
    """Batches that end in one uniform number for each row and hidden unit of a flow."""

    def __init__(self, batches: Batches | Noisy, flow: Distribution) -> None:
        super().__init__(batches, Stream.DROPOUT)
        self._units = dropout_units(flow)
        if not self._units:
            raise ValueError(
                f"dropout must be 0 for this {type(flow).__name__}: it acts on the "
                "masked networks of autoregressive layers, and the flow has none."
            )

    def with_noise(self, random: Random, x: Array, *rest: Array) -> Batch:
        # Networks keep their rows innermost in memory.
        shape, dtype = (self._units, x.shape[0]), self.store.backend.xp.float32
        return x, *rest, transfer(random.uniform(shape, dtype).mT, *self.home)
