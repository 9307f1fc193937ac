"""Every derivative rule of the tape against finite differences."""

import math

import numpy as np
import pytest
from scipy import special

import arrayflows as af
from arrayflows.autodiff.node import Node, history
from arrayflows.autodiff.rules import RULES

NUMPY = af.get_backend("numpy")
xp = NUMPY.xp
RNG = np.random.default_rng(0)
A, B = (
    RNG.uniform(0.2, 0.9, (3, 3)) + np.diag([0.01, 0.02, 0.03]),
    RNG.uniform(0.2, 0.9, 3),
)
INDEX = np.array([2, 0, 2])

UNARY = """positive negative abs square sqrt reciprocal exp expm1 log log1p log2 log10
sin cos tan asin acos atan sinh cosh tanh asinh atanh asarray copy tril triu flip"""
BINARY = """add subtract multiply divide remainder pow logaddexp atan2 hypot copysign
maximum minimum matmul vecdot"""
REDUCTIONS = "sum mean max min prod var std"

CASES = {
    **{n: lambda a, b, n=n: getattr(xp, n)(a) for n in UNARY.split()},
    **{n: lambda a, b, n=n: getattr(xp, n)(a, b) for n in BINARY.split()},
    **{
        n: lambda a, b, n=n: getattr(xp, n)(a, axis=-2) * getattr(xp, n)(b)
        for n in REDUCTIONS.split()
    },
    **{
        n: lambda a, b, n=n: getattr(NUMPY, n)(a)
        for n in ("ndtr", "ndtri", "gammaln", "sigmoid")
    },
    "relu": lambda a, b: NUMPY.relu(a - 0.5),
    "acosh": lambda a, b: xp.acosh(a + 1),
    "clip": lambda a, b: xp.clip(a, 0.4, 0.7),
    "where": lambda a, b: xp.where(a > b, a * a, b),
    "cumulative_sum": lambda a, b: xp.cumulative_sum(a, axis=1, include_initial=True),
    "product with a zero": lambda a, b: xp.prod(a - np.diag(np.diag(A)), axis=0),
    "corrected variance": lambda a, b: xp.std(a, axis=1, correction=1, keepdims=True),
    "reshape": lambda a, b: xp.squeeze(xp.expand_dims(a.reshape(9), axis=0), axis=0),
    "broadcast_to": lambda a, b: xp.broadcast_to(b[:, None], (2, 3, 4)),
    "transposes": lambda a, b: xp.moveaxis(
        xp.permute_dims(a.mT[None], (1, 2, 0)), 0, -1
    ),
    "roll": lambda a, b: xp.roll(a, (1, 2), axis=(0, 1)),
    "slices": lambda a, b: a[::-1, 1:] * b[0],
    "repeated indices": lambda a, b: a[INDEX] + xp.take(a, INDEX, axis=1),
    "boolean index": lambda a, b: a[a > 0.5],
    "take_along_axis": lambda a, b: xp.take_along_axis(a, INDEX[:, None], axis=1),
    "permute": lambda a, b: NUMPY.permute(a, (1, 2, 0)),
    "concat": lambda a, b: xp.concat([a, np.ones((3, 1)), b[:, None]], axis=-1),
    "stack": lambda a, b: xp.stack([xp.unstack(a, axis=1)[2], b], axis=1),
    "split": lambda a, b: NUMPY.split(a, (1, 2))[1] * b,
    "astype": lambda a, b: xp.astype(a, xp.float64),
    "products": lambda a, b: (b @ a) * (b @ b) + (a[None] @ a),
    "dense": lambda a, b: NUMPY.dense(a, a * a, b),
    "lower solve": lambda a, b: NUMPY.solve_triangular(a, b[:, None], True),
    "batched upper solve": lambda a, b: NUMPY.solve_triangular(a[None], a * b, False),
    "inv": lambda a, b: xp.linalg.inv(a + np.eye(3)),
    "slogdet": lambda a, b: xp.linalg.slogdet(a + np.eye(3)).logabsdet,
    "numpy itself": lambda a, b: (
        np.concatenate([np.exp(b), np.mean(A * a, axis=0)]) ** 2
    ),
    "scipy": lambda a, b: special.expit(a) + special.erf(b) * special.logit(a),
    "methods": lambda a, b: (
        a.transpose(1, 0).copy().clip(0.4, 0.7).flatten() * a.swapaxes(0, 1).cumsum()
    ),
    "dot": lambda a, b: np.outer(a.dot(b), np.dot(b, a)) * np.dot(a, a) * b.dot(b),
    "norm": lambda a, b: np.linalg.norm(a, axis=1) * np.linalg.vector_norm(b),
    "diagonals": lambda a, b: np.diag(b) * np.diag(a) + np.diagonal(a, 1).sum(),
    "copies": lambda a, b: np.tile(b, 2) * np.repeat(a, 2, axis=1),
    "flat take": lambda a, b: np.take(a, [7, 1, 2]),
    "numpy's split": lambda a, b: np.split(a, 3, axis=-1)[1],
    "full_like": lambda a, b: xp.full_like(a, b[0]) * xp.full_like(b, 2.0),
    "constants": lambda a, b: a * xp.floor(3 * a) + xp.zeros_like(b),
    "second order": lambda a, b: NUMPY.value_and_grad(
        lambda x: xp.sum(xp.sin(x[0][1:] * b)), [a]
    )[1][0],
}


def scalar(case, a, b):
    result = case(a, b)
    return xp.sum(result * np.cos(np.arange(result.size)).reshape(result.shape))


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences(name):
    case = CASES[name]
    _, gradients = NUMPY.value_and_grad(lambda x: scalar(case, *x), [A, B])
    for which, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            ends = []
            for step in (1e-6, -1e-6):
                point = [A.copy(), B.copy()]
                point[which][index] += step
                ends.append(scalar(case, *point))
            expected = (ends[0] - ends[1]) / 2e-6
            assert gradient[index] == pytest.approx(expected, rel=1e-6, abs=1e-7)


def test_every_rule_has_a_case():
    results = [case(NUMPY.node(A), NUMPY.node(B)) for case in CASES.values()]
    assert set(RULES) <= {node.name for node in history(results)}


def test_a_gradient_is_never_lost_silently():
    with pytest.raises(TypeError, match="lose its gradient"):
        NUMPY.value_and_grad(lambda x: np.asarray(x[0]).sum(), [B])
    with pytest.raises(NotImplementedError, match="sort"):
        NUMPY.value_and_grad(lambda x: xp.sort(x[0])[0], [B])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[1] * math.log(x[0]), "lose its gradient"),
        (lambda x: np.sum(x, where=B > 0.5), "no gradient"),
        (lambda x: np.ravel(x * A, order="F")[1], "no gradient"),
        (lambda x: np.linalg.norm(x, 1), "default order"),
        (lambda x: np.zeros(3).__iadd__(x), "in place"),
        (lambda x: np.copyto(np.zeros(3), x), "in place"),
        (lambda x: x.__setitem__(0, 1.0), "in place"),
    ],
)
def test_what_the_tape_cannot_follow_is_refused(function, message):
    with pytest.raises((TypeError, NotImplementedError), match=message):
        NUMPY.value_and_grad(lambda x: function(x[0]), [B])


def test_results_are_plain_writable_arrays():
    value, (gradient,) = NUMPY.value_and_grad(lambda x: x[0].sum(), [B])
    assert not isinstance(value, Node)
    gradient *= 2
    np.testing.assert_array_equal(gradient, [2, 2, 2])


def test_a_gradient_with_respect_to_data_is_differentiated_in_the_weights():
    backend, x = af.get_backend("numpy"), np.array([1.0, 2.0])

    def slope(weights):
        cube = lambda data: (weights[0] * data[0] ** 3).sum()  # noqa: E731
        return backend.value_and_grad(cube, [x])[1][0].sum()

    value, (gradient,) = backend.value_and_grad(slope, [np.array(2.0)])
    assert isinstance(gradient, np.ndarray)
    assert (value, gradient) == (30, 15)  # 3·w·Σx², and 3·Σx²
