"""Invertible linear maps of the last axis."""

from typing import Any

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape, backend_of, get_backend, is_array
from arrayflows.backend.transfer import dtype_name, transfer
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.operators import TriangularOperator
from arrayflows.context import batch_before
from arrayflows.tree import derived


class OperatorLinear(Bijection):
    """y = A·x, with log-determinant log|det A|.

    Args:
        operator: Any object with `matvec(x)` and `solve(y)`, which act on the last
            axis, and `log_abs_det`, a method or an attribute. A batch of matrices
            has one log-determinant for each. A `Module` also trains and saves.

    >>> af.OperatorLinear(af.DiagonalOperator([2.0, 3.0])).forward(np.ones(2))
    array([2., 3.])
    """

    operator: Any
    event_ndims = 1

    def __init__(self, operator: Any) -> None:
        needed = ("matvec", "solve", "log_abs_det")
        if missing := [name for name in needed if not hasattr(operator, name)]:
            raise TypeError(
                f"operator must have matvec, solve and log_abs_det, but "
                f"{type(operator).__name__} lacks {', '.join(missing)}."
            )
        self.operator = operator

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.operator.matvec(x), self._log_det_beside(x)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.operator.solve(y), -self._log_det_beside(y)

    def _log_det(self) -> Array:
        log_det = self.operator.log_abs_det
        log_det = log_det() if callable(log_det) else log_det
        return log_det if is_array(log_det) else np.asarray(log_det, np.float64)

    def _log_det_beside(self, x: Array) -> Array:
        backend = backend_of(x)
        return transfer(self._log_det(), backend, backend.device_of(x), dtype_name(x))

    @derived
    def batch_shape(self) -> Shape:
        """The shape of the array of matrices."""
        stated = getattr(self.operator, "batch_shape", None)
        return tuple(self._log_det().shape if stated is None else stated)

    @property
    def reach(self) -> int:
        return len(self.batch_shape) + 1

    def forward_shape(self, shape: Shape) -> Shape:
        size = getattr(self.operator, "size", None)
        event = (size,) if isinstance(size, int) else shape[-1:]
        batch = batch_before(event, shape, self)
        return ops.broadcast_shapes(batch, self.batch_shape) + event


class TriangularLinear(OperatorLinear):
    """y = L·x for a lower-triangular L, with log-determinant Σ log|Lᵢᵢ|.

    Args:
        matrix: Shape `(*batch, n, n)`; its diagonal may be negative. A shape gives
            a trainable identity.

    >>> af.TriangularLinear([[2.0, 0.0], [1.0, -1.0]]).forward(np.ones(2))
    array([2., 0.])
    """

    def __init__(self, matrix: Any) -> None:
        super().__init__(TriangularOperator(matrix))

    @property
    def matrix(self) -> Array:
        """L."""
        return self.operator.matrix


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
        shape = (checks.count(features, "features"),) * 2
        self.factors = get_backend(backend).asarray(np.zeros(shape, np.float32))

    def _triangles(self) -> tuple[Array, Array, Array]:
        xp, factors = ops.namespace(self.factors), self.factors
        identity = ops.diagonal_part(xp.ones_like(factors))
        log_diagonal = ops.diagonal(factors)
        lower = xp.tril(factors, k=-1) + identity
        upper = xp.triu(factors, k=1) + identity * xp.exp(log_diagonal)
        return lower, upper, xp.sum(log_diagonal)

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        lower, upper, log_det = self._triangles()
        multiply, columns = backend_of(x).precise_matmul, ops.columns(x)
        size, count = columns.shape
        # The cheaper order. Under an exporter the count is a symbol, of any size.
        if not isinstance(count, int) or count > size:
            columns = multiply(multiply(lower, upper), columns)
        else:
            columns = multiply(lower, multiply(upper, columns))
        return ops.reshape(columns.mT, x.shape), log_det

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        lower, upper, log_det = self._triangles()
        solve = backend_of(y).solve_triangular
        columns = solve(upper, solve(lower, ops.columns(y), True), False)
        return ops.reshape(columns.mT, y.shape), -log_det

    def forward_shape(self, shape: Shape) -> Shape:
        batch_before((self.factors.shape[0],), shape, self)
        return shape
