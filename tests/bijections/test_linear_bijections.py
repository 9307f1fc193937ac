"""Linear maps and their operators."""

import math

import numpy as np
import pytest
from helpers import host, perturbed
from numpy.testing import assert_allclose, assert_array_equal

import arrayflows as af


@pytest.fixture
def matrices(rng):
    return np.tril(rng.normal(size=(2, 4, 4)), -1) + np.diag([1.5, -2.0, 0.5, -1.0])


@pytest.mark.parametrize("shape", [(4,), (2, 4), (3, 1, 4), (0, 2, 4)])
def test_batched_triangular_matrices(backend, rng, matrices, shape):
    linear, x = af.TriangularLinear(matrices), rng.normal(size=shape)
    y, log_det = linear.forward_and_log_det(backend.asarray(x))
    expected = (matrices @ x[..., None])[..., 0]
    assert_allclose(host(y), expected, strict=True)
    assert_allclose(host(log_det), np.full(y.shape[:-1], math.log(1.5)), strict=True)
    assert_allclose(host(linear.inverse(y)), np.broadcast_to(x, y.shape))


def test_a_shape_gives_a_trainable_identity(backend):
    linear = af.TriangularLinear((2, 3, 3))
    assert_array_equal(host(linear.matrix), [np.eye(3)] * 2)
    matrix = host(perturbed(linear, spread=5).matrix)
    assert_array_equal(np.triu(matrix, 1), 0)
    assert np.all(np.linalg.diagonal(matrix) > 0)


def test_the_upper_triangle_gets_no_gradient(backend, matrices):
    def loss(linear, x):
        return (linear.forward(x) + linear.inverse(x)).sum()

    x = backend.asarray(np.ones(4))
    _, gradients = af.value_and_grad(loss)(af.TriangularLinear(matrices[0]), x)
    assert_array_equal(host(gradients["operator.matrix"]) != 0, np.tri(4, dtype=bool))


def test_diagonal_operator(backend):
    linear = af.OperatorLinear(af.DiagonalOperator([[2.0, -3.0], [1.0, 4.0]]))
    x, log_det = linear.inverse_and_log_det(backend.asarray(np.array([6.0, 12.0])))
    assert_allclose(host(x), [[3, -4], [6, 3]])
    assert_allclose(host(log_det), -np.log([6, 4]))


@pytest.mark.parametrize("log_det", [math.log(8), lambda self: np.log(8)])
def test_an_operator_of_the_users_own(backend, log_det):
    class Doubling:
        log_abs_det = log_det

        def matvec(self, x):
            return 2 * x

        def solve(self, y):
            return y / 2

    y = backend.asarray(np.ones((5, 3), np.float32))
    x, result = af.OperatorLinear(Doubling()).inverse_and_log_det(y)
    assert_array_equal(host(x), 0.5)
    assert_allclose(host(result), np.full(5, -np.log(8), np.float32), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.TriangularLinear((2, 3)), ValueError, r"n, n\), not \(2, 3\)"),
        (lambda: af.TriangularLinear(np.ones((2, 2))), ValueError, "zero above"),
        (lambda: af.TriangularLinear(np.diag([1, 0])), ValueError, "must be nonzero"),
        (lambda: af.TriangularLinear((2, 2))(np.ones(1)), ValueError, r"\(2,\).*\(1,"),
        (lambda: af.DiagonalOperator(2.0), ValueError, "diagonal must have shape"),
        (lambda: af.DiagonalOperator([0.0]), ValueError, "diagonal must be nonzero"),
        (lambda: af.OperatorLinear(np.eye(2)), TypeError, "lacks matvec, solve"),
        (lambda: af.LULinear(0), ValueError, "features must be at least 1"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
