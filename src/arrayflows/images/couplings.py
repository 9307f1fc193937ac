"""Affine couplings whose conditioners see their input as an image."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections import masks
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.scalar import BoundedAffine
from arrayflows.context import batch_before, spread
from arrayflows.images.networks import ImageNetwork, ResidualConvNet
from arrayflows.images.pixels import image_shape
from arrayflows.images.scales import join_channels, split_channels
from arrayflows.tree import Module, derived

# Called as make(inputs, outputs), with numbers of channels.
MakeNetwork = Callable[[int, int], Any]


class ImageCoupling(Bijection):
    """y_a = x_a and y_b = x_b · exp(c · tanh(s)) + t, where (t, s) = network(x_a).

    The bound c is learned, for each channel. A subclass says how images are split.
    """

    shape: Shape
    complement: bool
    conditioner: Conditioner
    event_ndims = 3

    def __init__(
        self,
        shape: Iterable[int],
        network: MakeNetwork = ResidualConvNet,
        *,
        complement: bool = False,
    ) -> None:
        """Build the layer.

        Args:
            shape: `(height, width, channels)`.
            network: Makes a network from its numbers of input and output channels,
                as `ConvNet` and `ResidualConvNet` do.
            complement: Whether to swap the kept part with the changed one.
        """
        self.shape, self.complement = image_shape(shape), bool(complement)
        if isinstance(network, Module) or not callable(network):
            raise TypeError(
                f"network must be a class or function that makes a network from "
                f"(inputs, outputs), such as ConvNet, not a {type(network).__name__}."
            )
        seen, changed = self.channels()
        self.conditioner = Conditioner(
            network(seen, 2 * changed),
            BoundedAffine(bound=np.full(changed, 2.0, np.float32)),
            changed,
            predict=("shift", "raw_scale"),
        )

    def channels(self) -> tuple[int, int]:
        """How many channels the network sees, and how many it transforms."""
        raise NotImplementedError

    def couple(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        """Push or pull, with a log-determinant for each transformed entry."""
        raise NotImplementedError

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        y, log_dets = self.couple(x, context, inverse=False)
        return y, ops.sum_last(log_dets, 3)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        x, log_dets = self.couple(y, context, inverse=True)
        return x, ops.sum_last(log_dets, 3)

    def _transform(
        self, seen: Array, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        context = None if self.context_size == 0 else spread(context, x.shape[:-3])
        return apply(self.conditioner(seen, context), x, None, 0, inverse)

    @property
    def context_size(self) -> int | None:
        return self.conditioner.context_size

    @property
    def row_entries(self) -> int:
        """The most entries that the network holds for one image."""
        network, (height, width, channels) = self.conditioner.network, self.shape
        own = network.pixel_entries if isinstance(network, ImageNetwork) else channels
        return height * width * own

    def forward_shape(self, shape: Shape) -> Shape:
        return batch_before(self.shape, shape, self) + self.shape


class ChannelCoupling(ImageCoupling):
    """An affine coupling that keeps the channels of `masks.channel`: the first half.

    >>> layer = af.ChannelCoupling((4, 6, 2), af.ConvNet)
    >>> layer.forward_log_det(np.ones((5, 4, 6, 2))).shape
    (5,)
    """

    __init__ = ImageCoupling.__init__  # or type checkers make one from the fields

    def channels(self) -> tuple[int, int]:
        if self.shape[2] < 2:
            raise ValueError(
                f"shape must have at least 2 channels to split, not {self.shape}. "
                "Squeeze makes more, and CheckerboardCoupling needs only one."
            )
        first, second = self.shape[2] // 2, self.shape[2] - self.shape[2] // 2
        return (second, first) if self.complement else (first, second)

    def couple(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        order = -1 if self.complement else 1
        kept, changed = split_channels(x, self.shape[2] // 2)[::order]
        changed, log_dets = self._transform(kept, changed, context, inverse)
        return join_channels(*(kept, changed)[::order]), log_dets


class CheckerboardCoupling(ImageCoupling):
    """An affine coupling that keeps the pixels of `masks.checkerboard`.

    Its network sees zeros in place of the others, and the mask as one more channel.

    >>> layer = af.CheckerboardCoupling((4, 6, 1))
    >>> layer.forward_log_det(np.ones((5, 4, 6, 1))).shape
    (5,)
    """

    __init__ = ImageCoupling.__init__  # or type checkers make one from the fields

    def channels(self) -> tuple[int, int]:
        return self.shape[2] + 1, self.shape[2]

    @derived
    def _mask(self) -> tuple[bool, ...]:
        mask = masks.checkerboard(self.shape[:2]) != self.complement
        return tuple(mask.ravel().tolist())

    def couple(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        backend, xp = backend_of(x), ops.namespace(x)
        kept = xp.reshape(backend.constant(self._mask, x), (*self.shape[:2], 1))
        marks = xp.broadcast_to(xp.astype(kept, x.dtype), (*x.shape[:-1], 1))
        seen = join_channels(xp.where(kept, x, 0.0), marks)
        y, log_dets = self._transform(seen, x, context, inverse)
        return xp.where(kept, x, y), xp.where(kept, 0.0, log_dets)
