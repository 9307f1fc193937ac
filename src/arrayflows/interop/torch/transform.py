"""A bijection as a `torch.distributions.Transform`, and intervals as constraints."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to

from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import fewest
from arrayflows.domains import Interval
from arrayflows.interop.common import bound_context, shape_after
from arrayflows.interop.supports import OntoInterval, as_constraint
from arrayflows.interop.torch.memo import Memo
from arrayflows.interop.torch.module import FlowModule, current, in_torch


class Bounds(constraints.Constraint):
    """An interval whose ends are tensors, and may be infinite in places."""

    def __init__(self, interval: Interval) -> None:
        self.interval = interval

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.interval.low) & (value <= self.interval.high)


def constraint_of(interval: Interval, ndims: int) -> Any:
    """The constraint on events of `ndims` axes with entries in `interval`."""
    return as_constraint(interval, ndims, constraints, Bounds)


class FlowTransform(Transform):
    """A bijection with its context. `as_transform` makes one."""

    bijective = True

    def __init__(
        self, bijection: Any, context: Any = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.source = in_torch(bijection, Bijection, "bijection")
        self.context = bound_context(current(self.source), context)
        self._log_det = Memo()

    @property
    def domain(self) -> Any:  # type: ignore[override]
        bijection = current(self.source)
        return constraint_of(bijection.domain, fewest(bijection, False))

    @property
    def codomain(self) -> Any:  # type: ignore[override]
        bijection = current(self.source)
        return constraint_of(bijection.codomain, fewest(bijection, True))

    def _call(self, x: Tensor) -> Tensor:
        bijection = current(self.source)
        y, log_det = bijection.forward_and_log_det(x, self.context)
        self._log_det.keep(log_det, bijection, x, y, self.context)
        return y

    def _inverse(self, y: Tensor) -> Tensor:
        bijection = current(self.source)
        x, log_det = bijection.inverse_and_log_det(y, self.context)
        self._log_det.keep(-log_det, bijection, x, y, self.context)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        bijection = current(self.source)
        known = self._log_det.take(bijection, x, y, self.context)
        return bijection.forward_log_det(x, self.context) if known is None else known

    def forward_shape(self, shape: Any) -> torch.Size:
        return torch.Size(shape_after(current(self.source), self.context, shape, False))

    def inverse_shape(self, shape: Any) -> torch.Size:
        return torch.Size(shape_after(current(self.source), self.context, shape, True))

    def with_cache(self, cache_size: int = 1) -> "FlowTransform":
        return FlowTransform(self.source, self.context, cache_size)


def as_transform(
    bijection: Bijection | FlowModule, context: Any = None, *, cache_size: int = 0
) -> FlowTransform:
    """View a bijection as a transform. Pass a `FlowModule` to train it.

    A value and its log-determinant take one pass. With `cache_size=1`, as for torch's
    own transforms, the last output is not inverted again.

    >>> transform = af.interop.torch.as_transform(af.Exp())
    >>> transform.codomain
    GreaterThan(lower_bound=0.0)
    """
    return FlowTransform(bijection, context, cache_size)


for _registry in (biject_to, transform_to):
    _registry.register(Bounds, lambda x: FlowTransform(OntoInterval(x.interval)))  # type: ignore[no-untyped-call]
