"""What the ready-made flows for tables share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from arrayflows import checks
from arrayflows.backend import Array, use_backend
from arrayflows.backend.transfer import to_host
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.linear import LULinear
from arrayflows.bijections.scalar import Affine
from arrayflows.distributions.base import Distribution, check_distribution
from arrayflows.distributions.product import Repeat
from arrayflows.distributions.scalar import Normal
from arrayflows.flows.flow import Flow, placed
from arrayflows.params import Const
from arrayflows.placement import home_of
from arrayflows.training.calibration import Moments, is_untrained, units_for
from arrayflows.tree import substitute


class StandardisingChain(Chain):
    """A chain whose layers see `context_units.inverse(context)` as their context."""

    context_units: Affine

    def __init__(self, layers: Iterable[Bijection], context_units: Affine) -> None:
        super().__init__(layers)
        self.context_units = context_units

    def through(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        return super().through(x, self.context_units.untransform(context), inverse)


class LayeredFlow(Flow):
    """Layers with MLP conditioners, then a learned shift and scale.

    A new flow is the identity, so it has exactly the density of its base. A subclass
    gives `layer(index, features, context, hidden=, activation=, seed=)`.
    """

    bijection: Chain

    def __init__(
        self,
        layer: Callable[..., Bijection],
        /,
        features: int,
        context: int = 0,
        *,
        layers: int = 5,
        hidden: Sequence[int] = (64, 64),
        activation: str = "relu",
        linear: bool = False,
        base: Distribution | None = None,
        seed: int = 0,
        backend: Any = None,
        device: Any = None,
        dtype: Any = "float32",
    ) -> None:
        """Build the flow.

        Args:
            features: The width of a row.
            context: The width of its context.
            layers: The number of coupling layers, or of autoregressive ones.
            hidden: The widths of each conditioner's hidden layers.
            activation: "relu", "silu", "gelu", "tanh", "softplus" or "elu".
            linear: Whether to put a learned linear map between layers.
            base: A distribution of one number or of a row; standard normal by default.
            seed: For the initial weights, which are the same on every backend.
            backend, device, dtype: Where the flow lives, and its floating type.
        """
        features = checks.count(features, "features")
        rng = np.random.default_rng(checks.count(seed, "seed", least=0))
        hidden = checks.counts(hidden, "hidden")  # every layer reads it
        network = {"hidden": hidden, "activation": activation, "seed": rng}
        steps: list[Bijection] = []
        with use_backend("numpy"):
            for index in range(checks.count(layers, "layers")):
                if linear and index:
                    steps.append(LULinear(features))
                steps.append(layer(index, features, context, **network))
            steps.append(Affine((features,), (features,)))
        if base is None:
            base = Normal(Const(np.zeros(features)), Const(np.ones(features)))
        check_distribution(base, "base")
        if not (shape := base.batch_shape + base.event_shape):
            base = Repeat(base, features)
        elif shape[-1] != features:
            raise ValueError(
                f"base must draw one number or a row of {features}, not shape {shape}."
            )
        place = backend, device, dtype
        super().__init__(placed(base, *place), placed(Chain(steps), *place))

    @property
    def needs_units(self) -> bool:
        """Whether it is still the identity map that it began as."""
        return is_untrained(self.bijection.layers[-1])

    def in_units(self, x: Moments, context: Moments | None) -> Self:
        """Standardise the columns that are far from standard, by fixed affine maps."""
        chain = self.bijection
        if _is_standard(self.base) and (units := self._units(*x)):
            chain = Chain([*chain.layers, units])
        if context and (units := self._units(*context)):
            chain = StandardisingChain(chain.layers, units)
        return substitute(self, {"bijection": chain}.get)

    def _units(self, mean: np.ndarray, spread: np.ndarray) -> Affine | None:
        shift, scale = units_for(mean, spread)
        if not shift.any() and (scale == 1).all():
            return None
        units = Affine(Const(shift), Const(scale))
        return placed(units, *home_of(self), self.fixed_dtype)


def _is_standard(base: Distribution) -> bool:
    """Any other base may have been chosen to suit the data's own units."""
    if type(base) is not Normal or len(base.batch_shape) > 1:
        return False
    return not to_host(base.loc).any() and (to_host(base.scale) == 1).all()
