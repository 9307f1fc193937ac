"""The operations of the Backend protocol, against NumPy and SciPy."""

from typing import Any

import numpy as np
import pytest
from scipy import signal, special

import arrayflows as af
from arrayflows.backend import Array
from arrayflows.networks.activations import ACTIVATIONS
from arrayflows_conformance.catalogue import TRIANGLE
from arrayflows_conformance.gradients import check_gradients
from arrayflows_conformance.inputs import points
from arrayflows_conformance.target import Target
from arrayflows_conformance.trial import Trial

ELEMENTWISE = {
    "ndtr": (special.ndtr, af.Interval()),
    "ndtri": (special.ndtri, af.Interval(0.0, 1.0)),
    "gammaln": (special.gammaln, af.Interval(0.0)),
    "sigmoid": (special.expit, af.Interval()),
    "relu": (lambda x: np.maximum(x, 0), af.Interval()),
}


# Each maps a backend, a matrix and columns to columns; its oracle takes the last two.
LINEAR: dict[str, tuple[Any, Any]] = {
    "precise_matmul": (lambda b, m, x: b.precise_matmul(m, x), np.matmul),
    "dense": (lambda b, m, x: b.dense(m, x, m[:, 0]), lambda m, x: m @ x + m[:, :1]),
    "dense_relu": (
        lambda b, m, x: b.dense(m, x, m[:, 0], ACTIVATIONS["relu"]),
        lambda m, x: np.maximum(m @ x + m[:, :1], 0),
    ),
    "permute": (lambda b, m, x: b.permute(x, (2, 0, 1)), lambda m, x: x[[2, 0, 1]]),
    "solve_lower": (
        lambda b, m, x: b.solve_triangular(b.xp.tril(m), x, True),
        np.linalg.solve,
    ),
    "solve_upper_broadcast": (
        lambda b, m, x: b.solve_triangular(b.xp.triu(m.mT), x[None, ...], False)[
            0, ...
        ],
        lambda m, x: np.linalg.solve(m.T, x),
    ),
}


class Operand(af.Module):
    """Holds a matrix as a parameter, so that its gradient is checked too."""

    matrix: Array


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_operation(name: str, target: Target, reference: Target) -> None:
    oracle, domain = ELEMENTWISE[name]
    x = target.rounded(points((3,), domain))

    def method(module: Operand, x: Array) -> tuple[Array]:
        return (getattr(af.get_backend(x), name)(x),)

    trial = Trial(method, Operand(None), [x], target, reference)
    target.expect("operations", trial.actual(x), [oracle(x)])
    check_gradients(trial)


@pytest.mark.parametrize(("name", "x"), [("ndtr", -9.0), ("sigmoid", -40.0)])
def test_lower_tails_keep_their_digits(name: str, x: float, target: Target) -> None:
    [tail] = target.fetch([getattr(target.backend, name)(target.put([x]))])
    target.expect("operations", [tail / ELEMENTWISE[name][0](x)], [np.ones(1)])


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 2), (2, 1)])
def test_convolve(inputs: int, outputs: int, target: Target, reference: Target) -> None:
    weight = np.random.default_rng(0).normal(0, 0.3, (outputs, 3, 3, inputs))
    x = target.rounded(points((2, 3, inputs), af.Interval()))

    def method(module: Operand, x: Array) -> tuple[Array]:
        bias = module.matrix[:, 0, 0, 0]
        return (af.get_backend(x).convolve(module.matrix, x, bias, inputs == 1),)

    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    maps = [signal.correlate(padded, w[None], "valid") + w[0, 0, 0] for w in weight]
    expected = np.maximum(np.concat(maps, axis=-1), 0 if inputs == 1 else -np.inf)
    trial = Trial(method, target.place(Operand(weight)), [x], target, reference)
    target.expect("operations", trial.actual(x), [expected])
    check_gradients(trial)


@pytest.mark.parametrize("name", LINEAR)
def test_linear_operation(name: str, target: Target, reference: Target) -> None:
    operation, oracle = LINEAR[name]
    x = target.rounded(points((3,), af.Interval()))

    def method(module: Operand, x: Array) -> tuple[Array]:
        return (operation(af.get_backend(x), module.matrix, x.mT).mT,)

    trial = Trial(method, target.place(Operand(TRIANGLE)), [x], target, reference)
    target.expect("operations", trial.actual(x), [oracle(TRIANGLE, x.T).T])
    check_gradients(trial)
