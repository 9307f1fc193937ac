"""Invertible linear maps of the last axis."""

import math
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of, get_backend
from arrayflows.bijections.base import Bijection


def _check_features(bijection: Bijection, features: int, shape: Shape) -> Shape:
    if shape[-1:] != (features,):
        raise ValueError(
            f"{type(bijection).__name__} acts on {features} features, "
            f"but the input has shape {shape}."
        )
    return shape


def _columns(x: Array) -> Array:
    return ops.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])).mT


class Permute(Bijection):
    """y[..., i] = x[..., order[i]].

    >>> af.Permute([2, 0, 1]).forward(np.array([1.0, 2.0, 3.0]))
    array([3., 1., 2.])
    """

    order: tuple[int, ...]
    event_ndims = 1

    def __init__(self, order: Any) -> None:
        self.order = tuple([int(index) for index in order])
        if sorted(self.order) != list(range(len(self.order))):
            raise ValueError(
                f"order must hold each of 0 to n - 1 once, not {self.order}."
            )

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self._reorder(x, self.order)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self._reorder(y, ops.inverse_order(self.order))

    def _reorder(self, x: Array, order: tuple[int, ...]) -> tuple[Array, Array]:
        backend = backend_of(x)
        y = ops.reshape(backend.permute(_columns(x), order).mT, x.shape)
        return y, backend.xp.zeros_like(x[..., 0])

    def forward_shape(self, shape: Shape) -> Shape:
        return _check_features(self, len(self.order), shape)


class LULinear(Bijection):
    """y = L·U·x, a trainable full matrix that starts at the identity.

    L is lower triangular with a unit diagonal, and U is upper triangular with a
    positive one. The log-determinant is the sum of the logarithms of U's diagonal.

    >>> af.LULinear(2).forward(np.array([1.0, 2.0]))
    array([1., 2.])
    """

    factors: Array  # L below the diagonal, U above it, and log diag(U) on it
    event_ndims = 1

    def __init__(self, features: int, *, backend: Any = None) -> None:
        self.factors = get_backend(backend).asarray(
            np.zeros((features, features), np.float32)
        )

    def _triangles(self) -> tuple[Array, Array, Array]:
        xp, factors = ops.namespace(self.factors), self.factors
        identity = xp.tril(xp.triu(xp.ones_like(factors)))
        log_diagonal = xp.sum(factors * identity, axis=0)
        lower = xp.tril(factors, k=-1) + identity
        upper = xp.triu(factors, k=1) + identity * xp.exp(log_diagonal)
        return lower, upper, xp.sum(log_diagonal)

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        (lower, upper, log_det), multiply = (
            self._triangles(),
            backend_of(x).precise_matmul,
        )
        columns = multiply(lower, multiply(upper, _columns(x)))
        return ops.reshape(columns.mT, x.shape), log_det

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        (lower, upper, log_det), solve = (
            self._triangles(),
            backend_of(y).solve_triangular,
        )
        columns = solve(upper, solve(lower, _columns(y), True), False)
        return ops.reshape(columns.mT, y.shape), -log_det

    def forward_shape(self, shape: Shape) -> Shape:
        return _check_features(self, self.factors.shape[0], shape)
