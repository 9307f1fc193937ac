"""What only whole flows show: large inputs, and training."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import arrayflows as af
from arrayflows_conformance.catalogue import DISTRIBUTIONS, SMALL
from arrayflows_conformance.distributions import density_trial
from arrayflows_conformance.gradients import evaluate, gradient_program
from arrayflows_conformance.inputs import ROWS
from arrayflows_conformance.target import Target

LARGE = 2**19 + 3


def test_a_large_input(target: Target, reference: Target) -> None:
    """It takes several chunks, and is worth compiling kernels for."""
    small = density_trial(DISTRIBUTIONS["NSF"].build(), target, reference)
    rows = np.random.default_rng(0).choice(small.jacobians[1], LARGE)
    large = replace(small, inputs=small.rows(rows))
    with target.unfused():
        [whole] = small.actual(*small.inputs)
    for way in (nullcontext, target.unaided):
        with way():
            actual = large.actual(*large.inputs)
        target.expect("chunked and fused against whole", actual, [whole[rows]])
    if not target.has_gradients:
        return

    # Only a few scattered rows count, or rounding in the sum would hide any fault.
    counted, weights = np.linspace(0, LARGE - 1, ROWS, dtype=int), np.zeros(LARGE)
    weights[counted] = 1 / ROWS
    actual = evaluate(target.backend.compile(gradient_program(large)), large, [weights])
    actual[: len(large.inputs)] = [x[counted] for x in actual[: len(large.inputs)]]
    few = replace(small.exact, inputs=large.rows(counted))
    with reference.unfused():
        expected = evaluate(gradient_program(few), few, [weights[counted]])
    target.expect("gradients of a large input", actual, expected)


def test_fit_learns_or_says_that_it_cannot(target: Target) -> None:
    flow = target.place(af.NICE(3, backend="numpy", **SMALL))
    x = np.random.default_rng(0).normal(1.0, 0.5, (ROWS, 3))

    def fit() -> af.Distribution:
        fitted, _ = af.fit(
            flow, x, epochs=200, learning_rate=0.05, validation=0, progress=False
        )
        return fitted

    if target.has_gradients:
        # The best independent normals, which the flow's last layer alone can match.
        best = -np.sum(np.log(x.std(axis=0) * np.sqrt(2 * np.pi * np.e)))
        for way in (nullcontext, target.unaided):
            with way():
                assert target.fetch([fit().log_prob(x)])[0].mean() > best - 0.1
    else:
        with pytest.raises(NotImplementedError, match="cannot train"):
            fit()
