"""Ready-made coupling flows for tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.backend import get_backend, use_backend
from arrayflows.bijections import masks
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.coupling import Coupling
from arrayflows.bijections.linear import LULinear
from arrayflows.bijections.scalar import Affine, BoundedAffine, Shift
from arrayflows.bijections.spline import InnerSpline
from arrayflows.distributions.base import Distribution
from arrayflows.distributions.product import Repeat
from arrayflows.distributions.scalar import Normal
from arrayflows.flows.flow import Flow
from arrayflows.flows.options import options_of
from arrayflows.params import Const


class CouplingFlow(Flow):
    """Coupling layers with MLP conditioners, then a learned shift and scale.

    A new flow is the identity, so it has exactly the density of its base. A subclass
    gives the transformer for a number of changed features, and which of its
    parameters the conditioner predicts.
    """

    def __init__(
        self,
        transformer: Callable[[int], Bijection],
        predict: Sequence[str] | None,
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
            layers: The number of coupling layers.
            hidden: The widths of each conditioner's hidden layers.
            activation: "relu", "silu", "gelu", "tanh", "softplus" or "elu".
            linear: Whether to put a learned linear map between layers.
            base: A distribution of one number or of a row; standard normal by default.
            seed: For the initial weights, which are the same on every backend.
            backend, device, dtype: Where the flow lives, and its floating type.
        """
        features = checks.count(features, "features")
        rng = np.random.default_rng(checks.count(seed, "seed", least=0))
        steps: list[Bijection] = []
        with use_backend("numpy"):
            for layer in range(checks.count(layers, "layers")):
                if linear and layer:
                    steps.append(LULinear(features))
                mask = _mask(features, layer)
                conditioner = Conditioner.mlp(
                    mask,
                    transformer(int(np.sum(~mask))),
                    context,
                    hidden=hidden,
                    activation=activation,
                    predict=predict,
                    seed=rng,
                )
                steps.append(Coupling(mask, conditioner))
            steps.append(Affine((features,), (features,)))
        if base is None:
            base = Normal(Const(np.zeros(features)), Const(np.ones(features)))
        elif not isinstance(base, Distribution):
            raise TypeError(f"base must be a Distribution, not {type(base).__name__}.")
        elif not base.batch_shape + base.event_shape:
            base = Repeat(base, features)
        backend = get_backend(backend)
        device = backend.devices()[0] if device is None else device
        super().__init__(
            base.to(backend, device=device, dtype=dtype),
            Chain(steps).to(backend, device=device, dtype=dtype),
        )


def _mask(features: int, layer: int) -> np.ndarray:
    """Each pair of layers splits the features anew, alike for every seed."""
    mask = masks.random(features, seed=layer // 2)
    return ~mask if layer % 2 and features > 1 else mask


class NSF(CouplingFlow):
    """A neural spline flow (Durkan et al. 2019): couplings of splines on [−5, 5].

    Each spline has `bins` bins. `__init__` describes the other arguments.

    >>> flow = af.NSF(3, context=2, layers=4, hidden=(32, 32), bins=8)
    >>> flow.sample(10, context=np.ones(2), rng=0).shape
    (10, 3)
    """

    @options_of(CouplingFlow)
    def __init__(
        self, features: int, context: int = 0, *, bins: int = 8, **options: Any
    ) -> None:
        def spline(changed: int) -> Bijection:
            return InnerSpline.trainable(bins=bins)

        super().__init__(spline, None, features, context, **options)


class RealNVP(CouplingFlow):
    """Real NVP (Dinh et al. 2016): couplings y = x·exp(c·tanh(s)) + t, with c learned.

    `__init__` describes the arguments.

    >>> af.RealNVP(3).log_prob(np.zeros((5, 3))).shape
    (5,)
    """

    @options_of(CouplingFlow)
    def __init__(self, features: int, context: int = 0, **options: Any) -> None:
        super().__init__(
            lambda changed: BoundedAffine(bound=np.full(changed, 2.0)),
            ("shift", "raw_scale"),
            features,
            context,
            **options,
        )


class NICE(CouplingFlow):
    """NICE (Dinh et al. 2014): couplings y = x + t, and a final diagonal scale.

    `__init__` describes the arguments.

    >>> af.NICE(3).log_prob(np.zeros((5, 3))).shape
    (5,)
    """

    @options_of(CouplingFlow)
    def __init__(self, features: int, context: int = 0, **options: Any) -> None:
        super().__init__(lambda changed: Shift(), None, features, context, **options)
