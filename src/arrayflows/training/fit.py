"""Fitting a distribution to data by maximum likelihood."""

from typing import Any

import numpy as np

from arrayflows.backend import Array, backend_of
from arrayflows.placement import as_array, bring_together
from arrayflows.training.step import Stepper


def _negative_log_likelihood(
    flow: Any, x: Array, context: Any, weights: Array
) -> Array:
    return -(weights @ flow.log_density(x, context))


def fit(
    flow: Any,
    x: Any,
    *,
    batch_size: int = 256,
    epochs: int = 100,
    learning_rate: float = 1e-3,
    validation: float = 0,
    seed: int = 0,
    progress: bool = True,
) -> tuple[Any, list[float]]:
    """Maximise the likelihood of `x`."""
    flow, x, _ = bring_together(flow, as_array(x, "x"), None, flow.fixed_dtype)
    backend, rng = backend_of(x), np.random.default_rng(seed)
    x, stepper = backend.to_numpy(x), Stepper(flow, _negative_log_likelihood, 5.0)
    state, history = stepper.start(), []
    weights = backend.asarray(np.full(batch_size, 1 / batch_size, x.dtype))
    for _ in range(epochs):
        for rows in np.resize(
            rng.permutation(len(x)), (-(-len(x) // batch_size), batch_size)
        ):
            batch = backend.asarray(x.take(rows, axis=0))
            state = stepper.step(state, learning_rate, batch, None, weights)
        history.append(float(state.loss))
    return stepper.module(state.weights), history
