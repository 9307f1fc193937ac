"""Standardising data in its own precision, around layers that compute in theirs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.backend.transfer import dtype_name
from arrayflows.bijections.base import Bijection
from arrayflows.placement import holdings
from arrayflows.tree import Module

# Narrowing is refused if float32's steps would exceed this share of a column's spread.
COARSEST = 0.01


class Units(Module):
    """The mean and the standard deviation of each column of a table."""

    mean: Array
    spread: Array

    def standardise(self, x: Array) -> Array:
        """Measure `x` in standard deviations from the mean."""
        return (x - self.mean) / self.spread

    def check_float32(self, requested: bool) -> None:
        backend = backend_of(self.mean)
        if dtype_name(self.mean) != "float64" or backend.is_traced([self.mean]):
            return
        mean, spread = backend.to_numpy(self.mean), backend.to_numpy(self.spread)
        limits = np.finfo(np.float32)
        steps = np.maximum(abs(mean) * limits.eps, limits.smallest_normal)
        lost = (steps > COARSEST * spread) | (spread > COARSEST * float(limits.max))
        if columns := np.flatnonzero(lost).tolist():
            column = columns[0]
            remedy = "Keep float64" if requested else "In JAX, turn on jax_enable_x64"
            raise ValueError(
                f"Column {column}, of about {mean[column]:.6g} ± {spread[column]:.3g}, "
                f"would lose its spread in float32. {remedy}, or shift and scale the "
                "column before fitting."
            )


class Standardised(Bijection):
    """x = mean + spread · f(z | standardised context), for a bijection f of rows.

    f computes in the floating type of its own parameters, and the rest in that of
    the input. So float32 layers can model a float64 column such as 1.7e9 ± 100.
    """

    bijection: Bijection
    units: Units
    context_units: Units | None

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        y, log_det = self._inside(self.bijection.push, x, context)
        return self.units.mean + self.units.spread * y, log_det + self._log_det()

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        x, log_det = self._inside(
            self.bijection.pull, self.units.standardise(y), context
        )
        return x, log_det - self._log_det()

    def _inside(
        self, direction: Callable[..., Any], x: Array, context: Array | None
    ) -> tuple[Array, Array]:
        own = getattr(ops.namespace(x), holdings(self.bijection).dtype or dtype_name(x))
        if self.context_units is not None:
            context = ops.astype(self.context_units.standardise(context), own)
        y, log_det = direction(ops.astype(x, own), context)
        return ops.astype(y, x.dtype), ops.astype(log_det, x.dtype)

    def _log_det(self) -> Array:
        xp = ops.namespace(self.units.spread)
        return xp.sum(xp.log(self.units.spread))

    @property
    def event_ndims(self) -> int:
        return 1

    @property
    def context_size(self) -> int | None:
        return self.bijection.context_size

    def forward_shape(self, shape: Shape) -> Shape:
        return self.bijection.forward_shape(shape)
