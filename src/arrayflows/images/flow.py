"""What a flow for images adds: pixels in and out, temperature, bits per dimension."""

import math
from numbers import Real
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.backend.rows import chunk_rows
from arrayflows.backend.transfer import dtype_name, is_floating, to_host, transfer
from arrayflows.bijections.base import Bijection
from arrayflows.context import check_context, joint_batch, spread
from arrayflows.distributions.base import Distribution, check_distribution
from arrayflows.distributions.scalar import Normal
from arrayflows.flows.flow import Flow
from arrayflows.frames import read_context
from arrayflows.images.pixels import LEVELS, as_images, as_pixels, within_levels
from arrayflows.images.recipe import ImageRecipe
from arrayflows.params import Const
from arrayflows.placement import bring_together, home_of
from arrayflows.training.data import BLOCK_ENTRIES
from arrayflows.training.recipe import Recipe
from arrayflows.tree import substitute


class ImageFlow(Flow):
    """A flow over images of shape (height, width, channels), on the scale [0, 1].

    `fit` gives it dequantised pixels, and has other defaults for it.

    >>> noise = af.Normal(af.Const(np.zeros((4, 4, 1))), af.Const(1.0))
    >>> layers = [af.CheckerboardCoupling((4, 4, 1)), af.Logit(0.05).invert()]
    >>> flow = af.ImageFlow(noise, af.Chain(layers))
    >>> af.to_pixels(flow.sample(3, rng=0)).shape
    (3, 4, 4, 1)
    """

    def __init__(self, base: Distribution, bijection: Bijection) -> None:
        super().__init__(base, bijection)
        if self.batch_shape or len(self.event_shape) != 3:
            raise ValueError(
                f"An ImageFlow draws one image of shape (height, width, channels), but "
                f"this has batch shape {self.batch_shape} and event shape "
                f"{self.event_shape}."
            )

    def recipe(self, flip: bool) -> Recipe:
        """Tell `fit` how to treat images."""
        return ImageRecipe.of(self, flip)

    def log_prob(self, x: Any, context: Any = None) -> Array:
        """The log-density of float images. `bits_per_dim` scores pixels."""
        x = as_images(x, self.event_shape, "x")
        if not is_floating(x):
            raise TypeError(
                f"x must hold floats on the scale [0, 1], not {dtype_name(x)}. Score "
                "pixels with bits_per_dim(flow, x), or pass dequantise(x)."
            )
        return super().log_prob(x, context)

    def sample(
        self,
        shape: int | Shape = (),
        context: Any = None,
        *,
        rng: Any = None,
        temperature: float = 1.0,
    ) -> Array:
        """Draw float images, as `Distribution.sample` does; `to_pixels` makes uint8.

        `temperature` multiplies the spread of the base. Below 1, images are smoother.
        """
        if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
            raise ValueError(
                f"temperature must be a finite number from 0 up, not {temperature!r}."
            )
        if temperature == 1:
            return super().sample(shape, context, rng=rng)
        if not isinstance(self.base, Normal):
            raise TypeError(
                f"A temperature needs a Normal base, not {type(self.base).__name__}."
            )
        scale = Const(self.base.scale * float(temperature))
        cooled = substitute(self, lambda at, x: scale if at == "base.scale" else x)
        return cooled.sample(shape, context, rng=rng)

    def encode(self, images: Any, context: Any = None) -> Array:
        """Map images to their latents. An integer pixel p stands for (p + ½) / 256."""
        x = as_images(images, self.event_shape, "images")
        if not is_floating(x):
            x = within_levels(as_pixels(x, "images"), None, "float32")
        elif not (home_of(self, [x]).backend.is_traced([x]) or self._holds(x)):
            as_pixels(x, "images")  # says what is wrong
        context = read_context(self, context)
        self, x, context = bring_together(self, x, context, self.fixed_dtype)
        return self.bijection.inverse(x, context)

    def _holds(self, x: Array) -> bool:
        return bool(ops.namespace(x).all(self.support.contains(x)))

    def decode(self, latents: Any, context: Any = None) -> Array:
        """Map latents to float images. With `to_pixels`, this undoes `encode`."""
        context = read_context(self, context)
        self, z, context = bring_together(self, latents, context, self.fixed_dtype)
        return self.bijection.forward(z, context)


def bits_per_dim(
    flow: Distribution, images: Any, context: Any = None, *, rng: Any = 0
) -> float:
    """The mean of 8 − log p(x) / (n·ln 2) over dequantised images x of n entries.

    In expectation, it bounds the bits that coding one entry takes. Lower is better.

    Args:
        flow: A distribution over images on the scale [0, 1].
        images: Shape `(..., height, width, channels)`: uint8, or floats in [0, 1].
        context: One for all images, or one for each.
        rng: For the dequantisation: a seed, or the framework's generator or key.

    >>> uniform = af.Repeat(af.Uniform(0.0, 1.0), (4, 4, 3))
    >>> af.bits_per_dim(uniform, np.zeros((10, 4, 4, 3), np.uint8))
    8.0
    """
    check_distribution(flow, "flow")
    if flow.batch_shape or len(shape := flow.event_shape) != 3:
        raise ValueError(
            f"flow must draw one image of shape (height, width, channels), but draws "
            f"shape {flow.batch_shape + flow.event_shape}."
        )
    images = as_images(images, shape, "images")
    context = check_context(flow, read_context(flow, context))
    batch = joint_batch(tuple(images.shape[:-3]), context)
    count, size = math.prod(batch), math.prod(shape)
    if not count:
        raise ValueError(f"images must not be empty, but has shape {images.shape}.")
    images = ops.reshape(ops.broadcast_to(images, batch + shape), (count, *shape))
    if context is not None:
        context = ops.reshape(spread(context, batch), (count, context.shape[-1]))

    backend, device = home_of(flow, [x for x in (images, context) if x is not None])
    random, total = backend.random(rng, device), 0.0
    step = chunk_rows(size, BLOCK_ENTRIES)
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        pixels = transfer(as_pixels(images[rows, ...], "images"), backend, device)
        x = within_levels(pixels, random, flow.fixed_dtype or "float32")
        density = flow.log_prob(x, None if context is None else context[rows, ...])
        total += float(to_host(density).sum(dtype="float64"))
    return math.log2(LEVELS) - total / (count * size * math.log(2))
