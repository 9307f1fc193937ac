"""Ready-made multi-scale flows for images.

Layers are listed here as the papers list them, from the image towards the noise.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.backend import Shape, use_backend
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.coupling import Coupling
from arrayflows.bijections.linear import LULinear
from arrayflows.bijections.scalar import Affine, BoundedAffine, Logit
from arrayflows.distributions.scalar import Normal
from arrayflows.flows.flow import placed
from arrayflows.flows.options import options_of
from arrayflows.images.actnorm import ActNorm
from arrayflows.images.couplings import ChannelCoupling, CheckerboardCoupling
from arrayflows.images.flow import ImageFlow
from arrayflows.images.networks import ConvNet, ResidualConvNet
from arrayflows.images.pixels import image_shape
from arrayflows.images.scales import FactorOut, Squeeze
from arrayflows.params import Const, with_parameters


class MultiScaleFlow(ImageFlow):
    """A logit, a subclass's scales, and a learned shift and scale for every entry.

    The latent is standard normal, and has the image's shape.
    """

    def __init__(
        self,
        scales: Callable[[Shape, np.random.Generator], Bijection],
        squeezes: int,
        /,
        shape: Iterable[int],
        *,
        alpha: float | None = None,
        seed: int = 0,
        backend: Any = None,
        device: Any = None,
        dtype: Any = "float32",
    ) -> None:
        """Build the flow.

        Args:
            shape: `(height, width, channels)`, or `(height, width)` for one channel.
            context: The width of a context, such as a one-hot class label.
            scales: At how many resolutions it works, each half of the one before.
            hidden: The channels inside each conditioner.
            alpha: Of the `Logit` that pixels pass through first: by default 0.05,
                or 1e-6 for one channel, which suits digits.
            seed: For the initial weights, which are the same on every backend.
            backend, device, dtype: Where the flow lives, and its floating type.
        """
        shape = image_shape(shape)
        _check_divisible(shape, squeezes)
        if alpha is None:
            alpha = 1e-6 if shape[2] == 1 else 0.05
        rng = np.random.default_rng(checks.count(seed, "seed", least=0))
        with use_backend("numpy"):
            layers = [Logit(alpha).invert(), scales(shape, rng), Affine(shape, shape)]
            if context_size := layers[1].context_size:
                layers.append(_from_context(shape, context_size))
        base = Normal(Const(np.zeros(shape)), Const(np.ones(shape)))
        place = backend, device, dtype
        super().__init__(placed(base, *place), placed(_chain(layers), *place))


def _check_divisible(shape: Shape, squeezes: int) -> None:
    unit = 2**squeezes
    if shape[0] % unit or shape[1] % unit:
        below = tuple([max(size // unit, 1) * unit for size in shape[:2]])
        above = tuple([-(-size // unit) * unit for size in shape[:2]])
        sizes = " or ".join(f"{h}×{w}" for h, w in dict.fromkeys([below, above]))
        raise ValueError(
            f"shape must have a height and width that are multiples of {unit} for "
            f"these scales, but is {shape}, as (height, width, channels). Crop or pad "
            f"the images to {sizes}, or use fewer scales."
        )


def _from_context(shape: Shape, context: int) -> Bijection:
    """Let the context shift and scale every latent entry, as convolutions cannot."""
    nothing, predict = np.zeros(shape, bool), ("shift", "raw_scale")
    affine = BoundedAffine()
    linear = Conditioner.mlp(nothing, affine, context, hidden=(), predict=predict)
    return Coupling(nothing, linear)


def _chain(layers: list[Bijection]) -> Chain:
    return Chain(layers[::-1])


def _squeezed(layers: list[Bijection]) -> list[Bijection]:
    """Layers that act on the squeezed image, which then gets its shape back."""
    return [Squeeze().invert(), *layers, Squeeze()]


class Glow(MultiScaleFlow):
    """Glow (Kingma and Dhariwal 2018).

    Each scale squeezes, then takes `steps` steps of `ActNorm`, an invertible 1×1
    convolution and a `ChannelCoupling` with a `ConvNet`, then factors out half the
    channels. Height and width must be multiples of 2 ** scales. `__init__` describes
    the other arguments.

    >>> flow = af.Glow((8, 12, 3), scales=2, steps=2, hidden=8)
    >>> flow.sample(5, rng=0, temperature=0.7).shape
    (5, 8, 12, 3)
    """

    @options_of(MultiScaleFlow)
    def __init__(
        self,
        shape: Iterable[int],
        *,
        context: int = 0,
        scales: int = 2,
        steps: int = 8,
        hidden: int = 64,
        **options: Any,
    ) -> None:
        scales, steps = checks.count(scales, "scales"), checks.count(steps, "steps")

        def scale(shape: Shape, rng: np.random.Generator, depth: int = 0) -> Bijection:
            height, width, channels = shape = Squeeze().forward_shape(shape)
            network = partial(ConvNet, hidden=hidden, context=context, seed=rng)
            layers: list[Bijection] = []
            for _ in range(steps):
                # Inverted, it multiplies when scoring and solves when sampling.
                mixing = _rotation(channels, rng).invert()
                layers += [ActNorm(channels), mixing, ChannelCoupling(shape, network)]
            if depth + 1 < scales:
                rest = height, width, channels // 2
                layers.append(FactorOut(scale(rest, rng, depth + 1)))
            return _chain(_squeezed(layers))

        super().__init__(scale, scales, shape, **options)


def _rotation(channels: int, rng: np.random.Generator) -> LULinear:
    """A random rotation, its rows reordered and its columns signed to suit LULinear."""
    from scipy.linalg import lu  # slow to import, and only Glow needs it

    _, lower, upper = lu(np.linalg.qr(rng.standard_normal((channels, channels)))[0])
    upper *= np.sign(np.diag(upper))
    factors = np.tril(lower, -1) + np.triu(upper, 1) + np.diag(np.log(np.diag(upper)))
    return with_parameters(LULinear(channels), {"factors": factors})


class ImageRealNVP(MultiScaleFlow):
    """Multi-scale Real NVP (Dinh et al. 2016), with `ActNorm` before each coupling.

    Each scale has three checkerboard couplings, a squeeze and three channel couplings,
    then factors out half the channels. The last has just four checkerboard couplings.
    Conditioners have `blocks` residual blocks, and `hidden` doubles at each squeeze.
    Height and width must be multiples of 2 ** (scales − 1). `__init__` describes the
    other arguments.

    >>> flow = af.ImageRealNVP((6, 4, 1), context=10, blocks=1, hidden=8)
    >>> flow.sample(context=np.eye(10), rng=0).shape
    (10, 6, 4, 1)
    """

    @options_of(MultiScaleFlow)
    def __init__(
        self,
        shape: Iterable[int],
        *,
        context: int = 0,
        scales: int = 2,
        blocks: int = 2,
        hidden: int = 32,
        **options: Any,
    ) -> None:
        scales, hidden = checks.count(scales, "scales"), checks.count(hidden, "hidden")
        network = partial(ResidualConvNet, blocks=blocks, context=context)

        def scale(shape: Shape, rng: np.random.Generator, depth: int = 0) -> Bijection:
            fine = partial(network, hidden=hidden << depth, seed=rng)
            if depth + 1 == scales:
                return _chain(_alternating(CheckerboardCoupling, shape, fine, 4))
            layers = _alternating(CheckerboardCoupling, shape, fine, 3)
            height, width, channels = shape = Squeeze().forward_shape(shape)
            coarse = partial(fine, hidden=hidden << depth + 1)
            inner = _alternating(ChannelCoupling, shape, coarse, 3)
            rest = FactorOut(scale((height, width, channels // 2), rng, depth + 1))
            return _chain([*layers, *_squeezed([*inner, rest])])

        super().__init__(scale, scales - 1, shape, **options)


def _alternating(
    coupling: Callable[..., Bijection], shape: Shape, network: Any, count: int
) -> list[Bijection]:
    return [
        layer
        for turn in range(count)
        for layer in (ActNorm(shape[2]), coupling(shape, network, complement=turn % 2))
    ]
