"""Transformations of the normal distribution that have names of their own."""

from typing import Any

from arrayflows.backend import Array
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.linear import OperatorLinear, TriangularLinear
from arrayflows.bijections.scalar import Exp, Shift
from arrayflows.distributions.product import Repeat
from arrayflows.distributions.scalar import Normal
from arrayflows.distributions.transformed import Transformed
from arrayflows.params import Const, parameter


class LogNormal(Transformed):
    """The distribution of eᶻ, for z from `Normal(loc, scale)`.

    >>> af.LogNormal(0.0, 1.0).log_prob([1.0, -1.0]).round(4)
    array([-0.9189,    -inf])
    """

    base: Normal

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        super().__init__(Normal(loc, scale), Exp())

    @property
    def loc(self) -> Array:
        """The mean of log x."""
        return self.base.loc

    @property
    def scale(self) -> Array:
        """The standard deviation of log x."""
        return self.base.scale


class MultivariateNormal(Transformed):
    """The distribution of loc + L·z for standard normal z. Its covariance is L·Lᵀ.

    Args:
        loc: The mean, which broadcasts to `(*batch, n)`.
        scale_tril: L, as a lower-triangular matrix of shape `(*batch, n, n)` such as
            a covariance's Cholesky factor, or as an operator for `OperatorLinear`.

    >>> normal = af.MultivariateNormal([0.0, 0.0], [[1.0, 0.0], [0.5, 2.0]])
    >>> float(normal.log_prob([0.0, 0.0]).round(4))  # −log 4π
    -2.531
    """

    bijection: Chain

    def __init__(self, loc: Any, scale_tril: Any) -> None:
        linear = OperatorLinear if hasattr(scale_tril, "matvec") else TriangularLinear
        scale, shift = linear(scale_tril), Shift(parameter(loc, "loc"))
        shape, size = shift.batch_shape, getattr(scale.operator, "size", None)
        event = (size,) if isinstance(size, int) else shape[-1:]
        if not event or shape[-1:] not in ((), (1,), event):
            raise ValueError(
                f"loc must have shape (..., {size or 'n'}) to match scale_tril, "
                f"but has shape {shape}."
            )
        standard = Repeat(Normal(Const(0.0), Const(1.0)), event)
        super().__init__(standard, Chain([scale, shift]))

    @property
    def loc(self) -> Array:
        """The mean."""
        shift: Any = self.bijection.layers[1]
        return shift.shift

    @property
    def scale_tril(self) -> Any:
        """L, as the matrix or operator that was given."""
        scale: Any = self.bijection.layers[0]
        return scale.matrix if isinstance(scale, TriangularLinear) else scale.operator
