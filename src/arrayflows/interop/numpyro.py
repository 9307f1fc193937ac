"""Flows in NumPyro's models and guides. Both adapters are pytrees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions
from numpyro.distributions import constraints, transforms

from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import fewest
from arrayflows.context import joint_batch
from arrayflows.distributions import Distribution
from arrayflows.domains import Interval
from arrayflows.interop.common import (
    bound_context,
    is_reparameterised,
    moved,
    shape_after,
)
from arrayflows.interop.supports import OntoInterval, as_constraint

__all__ = ["FlowDistribution", "FlowTransform", "as_distribution", "as_transform"]


class Bounds(constraints.Constraint):  # type: ignore[misc]
    """An interval whose ends are arrays, and may be infinite in places."""

    def __init__(self, interval: Interval) -> None:
        self.onto = OntoInterval(interval).to("jax")

    def __call__(self, x: Array) -> Array:
        return (x >= self.onto.low) & (x <= self.onto.high)

    def feasible_like(self, prototype: Array) -> Array:
        return self.onto.forward(jnp.zeros_like(prototype))

    def tree_flatten(self) -> Any:
        return (self.onto,), (("onto",), {})


def _constraint(interval: Interval, ndims: int) -> Any:
    return as_constraint(interval, ndims, constraints, Bounds)


class FlowDistribution(numpyro.distributions.Distribution):  # type: ignore[misc]
    """A flow with its context. `as_distribution` makes one."""

    pytree_data_fields = ("flow", "context")

    def __init__(self, flow: Distribution, context: Any = None) -> None:
        self.flow = moved(flow, Distribution, "flow", "jax")
        self.context = bound_context(self.flow, context)
        super().__init__(joint_batch(flow.batch_shape, self.context), flow.event_shape)

    @property
    def support(self) -> Any:
        with jax.ensure_compile_time_eval():  # so that known ends stay numbers
            return _constraint(self.flow.support, self.event_dim)

    @property
    def has_rsample(self) -> bool:
        return is_reparameterised(self.flow)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self.flow.sample(sample_shape, self.context, rng=key)

    def sample_with_intermediates(
        self, key: Array, sample_shape: Shape = ()
    ) -> tuple[Array, list[Array]]:
        """NumPyro hands the density back to `log_prob`, so a guide never inverts."""
        x, density = self.flow.sample_and_log_prob(sample_shape, self.context, rng=key)
        return x, [density] if self.has_rsample else []

    def log_prob(self, value: Array, intermediates: list[Array] | None = None) -> Array:
        if intermediates:
            return intermediates[0]
        return self.flow.log_prob(value, self.context)


class FlowTransform(transforms.Transform):  # type: ignore[misc]
    """A bijection with its context. `as_transform` makes one."""

    def __init__(self, bijection: Bijection, context: Any = None) -> None:
        self.bijection = moved(bijection, Bijection, "bijection", "jax")
        self.context = bound_context(self.bijection, context)

    @property
    def domain(self) -> Any:
        with jax.ensure_compile_time_eval():
            return _constraint(self.bijection.domain, fewest(self.bijection, False))

    @property
    def codomain(self) -> Any:
        with jax.ensure_compile_time_eval():
            return _constraint(self.bijection.codomain, fewest(self.bijection, True))

    def __call__(self, x: Array) -> Array:
        return self.bijection.forward(x, self.context)

    def _inverse(self, y: Array) -> Array:
        return self.bijection.inverse(y, self.context)

    def call_with_intermediates(self, x: Array) -> tuple[Array, ...]:
        return self.bijection.forward_and_log_det(x, self.context)

    def log_abs_det_jacobian(
        self, x: Array, y: Array, intermediates: Array | None = None
    ) -> Array:
        if intermediates is not None:
            return intermediates
        return self.bijection.forward_log_det(x, self.context)

    def forward_shape(self, shape: Shape) -> Shape:
        return shape_after(self.bijection, self.context, shape, False)

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape_after(self.bijection, self.context, shape, True)

    def tree_flatten(self) -> Any:
        return (self.bijection, self.context), (("bijection", "context"), {})


def as_distribution(flow: Distribution, context: Any = None) -> FlowDistribution:
    """View a flow as a NumPyro distribution. To train it, make it a `numpyro.param`.

    The leading axes of `context` join its `batch_shape`.
    """
    return FlowDistribution(flow, context)


def as_transform(bijection: Bijection, context: Any = None) -> FlowTransform:
    """View a bijection as a NumPyro transform."""
    return FlowTransform(bijection, context)


transforms.biject_to.register(Bounds, lambda bounds: FlowTransform(bounds.onto))
