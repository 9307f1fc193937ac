"""Square matrices with a cheap product, solution and determinant.

An operator acts on the last axis of an array that is in the same place as its own.
"""

import math
from collections.abc import Callable
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.params import is_shape, nonzero_parameter, parameter, require
from arrayflows.tree import Module, Wrapped, derived


class DiagonalOperator(Module):
    """A diagonal matrix, or a batch of them.

    Args:
        diagonal: Nonzero entries, `(*batch, n)`. A shape gives the identity.

    >>> af.DiagonalOperator([2.0, -1.0]).matvec(np.ones(2))
    array([ 2., -1.])
    """

    diagonal: Array

    def __init__(self, diagonal: Any) -> None:
        self.diagonal = nonzero_parameter(diagonal, "diagonal")
        if not self.diagonal.ndim:
            raise ValueError("diagonal must have shape (..., n), not ().")

    @derived
    def batch_shape(self) -> Shape:
        """The shape of the array of matrices."""
        return tuple(self.diagonal.shape[:-1])

    @derived
    def size(self) -> int:
        """The number of rows, and of columns."""
        return int(self.diagonal.shape[-1])

    def matvec(self, x: Array) -> Array:
        """Return A·x for x of shape `(..., n)`."""
        return self.diagonal * x

    def solve(self, y: Array) -> Array:
        """Return A⁻¹·y."""
        return y / self.diagonal

    def log_abs_det(self) -> Array:
        """Return log|det A|, of shape `batch_shape`."""
        return ops.sum_last(ops.log_abs(self.diagonal), 1)


class PositiveDiagonal(Wrapped):
    """A matrix whose diagonal is trained through its logarithm."""

    raw: Array

    @property
    def value(self) -> Array:
        """The matrix."""
        xp, raw = ops.namespace(self.raw), self.raw
        return xp.tril(raw, k=-1) + ops.diagonal_part(xp.exp(ops.diagonal_part(raw)))


class TriangularOperator(Module):
    """A lower-triangular matrix, or a batch of them.

    Args:
        matrix: Shape `(*batch, n, n)`, with a nonzero diagonal of any signs. A shape
            gives the identity, whose diagonal then stays positive under training.

    >>> af.TriangularOperator([[2.0, 0.0], [1.0, -1.0]]).solve(np.array([2.0, 0.0]))
    array([1., 1.])
    """

    matrix: Array

    def __init__(self, matrix: Any) -> None:
        field = parameter(matrix, "matrix")
        shape = tuple((field.value if isinstance(field, Wrapped) else field).shape)
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"matrix must have shape (..., n, n), not {shape}.")
        self.matrix = PositiveDiagonal(field) if is_shape(matrix) else field
        value, xp = self.matrix, ops.namespace(self.matrix)
        above, diagonal = xp.triu(value, k=1), ops.diagonal(value)
        require(above, "matrix", "zero above the diagonal", lambda x: x == 0)
        require(diagonal, "The diagonal of matrix", "nonzero", lambda x: abs(x) > 0)

    @derived
    def batch_shape(self) -> Shape:
        """The shape of the array of matrices."""
        return tuple(self.matrix.shape[:-2])

    @derived
    def size(self) -> int:
        """The number of rows, and of columns."""
        return int(self.matrix.shape[-1])

    def matvec(self, x: Array) -> Array:
        """Return A·x for x of shape `(..., n)`."""
        backend = backend_of(x)
        matrix = backend.xp.tril(self.matrix)  # so that training leaves the rest zero
        return self._on_columns(x, lambda each: backend.precise_matmul(matrix, each))

    def solve(self, y: Array) -> Array:
        """Return A⁻¹·y."""
        backend = backend_of(y)
        matrix, solve = backend.xp.tril(self.matrix), backend.solve_triangular
        return self._on_columns(y, lambda each: solve(matrix, each, True))

    def log_abs_det(self) -> Array:
        """Return log|det A|, of shape `batch_shape`."""
        return ops.sum_last(ops.log_abs(ops.diagonal(self.matrix)), 1)

    def _on_columns(self, x: Array, function: Callable[[Array], Array]) -> Array:
        """Give each matrix all of its vectors at once, as `(*batch, n, vectors)`."""
        xp = ops.namespace(x)
        shape = ops.broadcast_shapes(x.shape, (*self.batch_shape, self.size))
        split = len(shape) - len(self.batch_shape) - 1
        table = (math.prod(shape[:split]), *shape[split:])
        x, last = ops.reshape(ops.broadcast_to(x, shape), table), len(table) - 1
        columns = function(xp.permute_dims(x, (*range(1, last + 1), 0)))
        return ops.reshape(xp.permute_dims(columns, (last, *range(last))), shape)
