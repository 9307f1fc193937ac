"""A flow as a `torch.distributions.Distribution`."""

from typing import Any, Self

import torch
from torch import Tensor

from arrayflows import ops
from arrayflows.backend import Shape
from arrayflows.context import joint_batch
from arrayflows.distributions import Distribution
from arrayflows.interop.common import bound_context, is_reparameterised
from arrayflows.interop.torch.module import FlowModule, current, in_torch
from arrayflows.interop.torch.transform import constraint_of


class FlowDistribution(torch.distributions.Distribution):
    """A flow with its context. `as_distribution` makes one."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, flow: Any, context: Any = None) -> None:
        self.source = in_torch(flow, Distribution, "flow")
        flow = current(self.source)
        self.context = bound_context(flow, context)
        self.has_rsample = is_reparameterised(flow)
        self._own_batch = joint_batch(flow.batch_shape, self.context)
        shapes = torch.Size(self._own_batch), torch.Size(flow.event_shape)
        super().__init__(*shapes, validate_args=False)

    @property
    def support(self) -> Any:
        return constraint_of(current(self.source).support, len(self.event_shape))

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        batch_shape = torch.Size(batch_shape)
        if ops.broadcast_shapes(self.batch_shape, batch_shape) != batch_shape:
            raise ValueError(
                f"batch_shape must be an expansion of {tuple(self.batch_shape)}, "
                f"not {tuple(batch_shape)}."
            )
        expanded = type(self)(self.source, self.context)
        expanded._batch_shape, expanded.has_rsample = batch_shape, self.has_rsample
        return expanded

    def log_prob(self, value: Tensor) -> Tensor:
        density = current(self.source).log_prob(value, self.context)
        shape = ops.broadcast_shapes(density.shape, self.batch_shape)
        return ops.broadcast_to(density, shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        with torch.no_grad():
            return self._draw(sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        self._require_rsample()
        return self._draw(sample_shape)

    def rsample_and_log_prob(self, sample_shape: Any = ()) -> tuple[Tensor, Tensor]:
        """Return `rsample`, and the log-density of each draw, in one pass."""
        self._require_rsample()
        shape = (*sample_shape, *self._copies())
        x, density = current(self.source).sample_and_log_prob(shape, self.context)
        return self._fold(x, sample_shape), self._fold(density, sample_shape)

    def _require_rsample(self) -> None:
        if not self.has_rsample:
            raise NotImplementedError(
                "Draws from a mixture have no unbiased gradient. Use sample."
            )

    def _draw(self, sample_shape: Shape) -> Tensor:
        x = current(self.source).sample((*sample_shape, *self._copies()), self.context)
        return self._fold(x, sample_shape)

    def _copies(self) -> Shape:
        """How many draws each axis of the expanded batch needs for each of its own."""
        added = len(self.batch_shape) - len(self._own_batch)
        sizes = zip(self.batch_shape, (1,) * added + self._own_batch, strict=True)
        return tuple([size if own == 1 else 1 for size, own in sizes])

    def _fold(self, x: Tensor, sample_shape: Shape) -> Tensor:
        """Turn `(*sample, *copies, *own batch, ...)` into `(*sample, *batch, ...)`."""
        ndim, end = len(self._own_batch), len(sample_shape) + len(self.batch_shape)
        for axis, size in enumerate(self._own_batch, end):
            if size == 1:
                x = x.transpose(axis - ndim, axis)
        return x.reshape((*sample_shape, *self.batch_shape, *x.shape[end + ndim :]))


def as_distribution(
    flow: Distribution | FlowModule, context: Any = None
) -> FlowDistribution:
    """View a flow as a torch distribution. Pass a `FlowModule` to train it.

    The leading axes of `context` join its `batch_shape`.

    >>> flow = af.NSF(2, context=3, layers=1)
    >>> af.interop.torch.as_distribution(flow, np.ones((5, 3))).sample([7]).shape
    torch.Size([7, 5, 2])
    """
    return FlowDistribution(flow, context)
