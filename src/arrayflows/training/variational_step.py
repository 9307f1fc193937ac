"""A step up the ELBO: draw from the flow, ask the target, and move the weights."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program
from arrayflows.backend.group import Group
from arrayflows.context import spread
from arrayflows.distributions.base import Distribution, insert_axes
from arrayflows.placement import home_of
from arrayflows.training.step import State, Stepper
from arrayflows.training.variational_target import Target

EPOCH_STEPS = 100
# How hard the density is pushed down at a draw outside the target's support. At 1
# this only cancels the entropy's outward pull; each unit more costs a nat per unit of
# probability outside.
REPULSION = 4.0


class Noise:
    """Batches `(context, *noise)` for `total` steps. The last epoch may be short."""

    def __init__(
        self,
        flow: Distribution,
        context: Array | None,
        dtype: str,
        rows: int,
        total: int,
        seed: int,
    ) -> None:
        self.steps, self._total, self._seed = min(total, EPOCH_STEPS), total, seed
        self._flow, self._batch = flow, (rows, *flow.batch_shape)
        self._context, self._dtype = spread(context, self._batch), dtype

    def epoch(self, number: int) -> Iterator[tuple[Array | None, ...]]:
        backend, device = home_of(self._flow)
        seed = np.random.default_rng([self._seed, number]).integers(2**31)
        random = backend.random(int(seed), device)
        dtype = getattr(backend.xp, self._dtype)
        for _ in range(min(self.steps, self._total - number * self.steps)):
            yield self._context, *self._flow.draw_noise(random, self._batch, dtype)


class VariationalStepper(Stepper):
    """Runs the target between two compiled programs, which get only its numbers.

    So they serve every target, and nothing that the target reads is built into them.
    """

    def __init__(
        self,
        flow: Distribution,
        target: Target,
        max_norm: float,
        rows: int,
        backend: Backend,
        home: Backend,
    ) -> None:
        """`backend` holds the flow, and may stand in for the target's `home`."""
        super().__init__(flow, negative_elbo, max_norm, Group(backend), rows)
        make = _sampler if self._layout.structure.opaque else _cached_sampler
        self._target, self._sample = target, make(backend, self._layout)
        self._backend, self._home = backend, home

    def draw(self, state: State, *batch: Array | None) -> Array:
        """The draws that a batch of noise gives, as the target takes them."""
        with self._alone():
            draws = self._sample(self._fixed, state.weights, *batch)
        return (draws if self._backend is self._home else self._home.adopt(draws))[0]

    def step(self, state: State, learning_rate: float, *batch: Array | None) -> State:
        results = self._target.values_and_slopes(self.draw(state, *batch))
        if self._backend is not self._home:
            results = self._home.to_numpy(results[0]), self._home.to_numpy(results[1])
        xp, (values, slopes) = self._backend.xp, results
        inside = xp.isfinite(values)
        count = int(xp.count_nonzero(inside))
        share = self._backend.scalar(1 / count if count else math.inf, values)[None]
        if count == values.shape[0]:  # the usual case is cheaper
            inside = None
        return super().step(state, learning_rate, values, slopes, share, inside, *batch)


def _sampler(backend: Backend, layout: Any) -> Program:
    def sample(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array]:
        weights, context, *noise = inputs
        flow = layout.build(layout.unravel(weights), fixed)
        return (flow.from_noise(tuple(noise), context),)

    opaque = layout.structure.opaque
    return partial(backend.call, sample) if opaque else backend.compile(sample)


_cached_sampler = lru_cache(maxsize=64)(_sampler)


def negative_elbo(
    flow: Distribution,
    values: Array,
    slopes: Array,
    share: Array,
    inside: Array | None,
    context: Array | None,
    *noise: Array,
) -> Array:
    """The mean of log q − log p over draws, given log p and its gradient at each.

    If only some are `inside` the target's support, the mean is over those, and the
    gradient also lowers q at the others. `share` is one over their number.
    """
    xp, axes = ops.namespace(values), len(flow.batch_shape)
    x, log_q = flow.from_noise_with_density(noise, context)
    if inside is not None:
        slopes = xp.where(insert_axes(inside, x.ndim - 1), slopes, 0.0)
    log_p = values + ops.sum_last(slopes * _gradient_only(x), x.ndim - 1)
    losses = ops.sum_last(log_q, axes) - log_p
    if inside is None:
        return xp.sum(share * losses)
    held = ops.sum_last(flow.log_density(ops.stop_gradient(x), context), axes)
    losses = xp.where(inside, losses, REPULSION * _gradient_only(held))
    return xp.sum(share * losses)


def _gradient_only(x: Array) -> Array:
    """Zero, with the gradient of `x`."""
    return x - ops.stop_gradient(x)
