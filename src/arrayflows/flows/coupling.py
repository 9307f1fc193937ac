"""Ready-made coupling flows for tables."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arrayflows.bijections import masks
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.coupling import Coupling
from arrayflows.bijections.scalar import BoundedAffine, Shift
from arrayflows.bijections.spline import InnerSpline
from arrayflows.flows.autoregressive import autoregressive_layer
from arrayflows.flows.layered import LayeredFlow
from arrayflows.flows.options import options_of


def layer_mask(features: int, index: int) -> np.ndarray:
    """Each pair of layers splits the features anew, alike for every seed."""
    mask = masks.random(features, seed=index // 2)
    return ~mask if index % 2 and features > 1 else mask


def _coupling(
    transformer: Callable[[int], Bijection],
    index: int,
    features: int,
    context: int,
    **options: Any,
) -> Bijection:
    """`transformer` is given the number of changed features."""
    mask = layer_mask(features, index)
    changed = transformer(int(np.sum(~mask)))
    return Coupling(mask, Conditioner.mlp(mask, changed, context, **options))


class NSF(LayeredFlow):
    """A neural spline flow (Durkan et al. 2019): couplings of splines on [−5, 5].

    Each spline has `bins` bins. With `autoregressive=True` the layers are those of
    `MAF`, with splines for its affine maps. `__init__` describes the other arguments.

    >>> flow = af.NSF(3, context=2, layers=4, hidden=(32, 32), bins=8)
    >>> flow.sample(10, context=np.ones(2), rng=0).shape
    (10, 3)
    """

    @options_of(LayeredFlow)
    def __init__(
        self,
        features: int,
        context: int = 0,
        *,
        bins: int = 8,
        autoregressive: bool = False,
        **options: Any,
    ) -> None:
        def layer(*sizes: Any, **network: Any) -> Bijection:
            spline = InnerSpline.trainable(bins=bins)
            if autoregressive:
                return autoregressive_layer(spline, *sizes, **network).invert()
            return _coupling(lambda _: spline, *sizes, **network)

        super().__init__(layer, features, context, **options)


class RealNVP(LayeredFlow):
    """Real NVP (Dinh et al. 2016): couplings y = x·exp(c·tanh(s)) + t, with c learned.

    `__init__` describes the arguments.

    >>> af.RealNVP(3).log_prob(np.zeros((5, 3))).shape
    (5,)
    """

    @options_of(LayeredFlow)
    def __init__(self, features: int, context: int = 0, **options: Any) -> None:
        layer = partial(
            _coupling,
            lambda changed: BoundedAffine(bound=np.full(changed, 2.0)),
            predict=("shift", "raw_scale"),
        )
        super().__init__(layer, features, context, **options)


class NICE(LayeredFlow):
    """NICE (Dinh et al. 2014): couplings y = x + t, and a final diagonal scale.

    `__init__` describes the arguments.

    >>> af.NICE(3).log_prob(np.zeros((5, 3))).shape
    (5,)
    """

    @options_of(LayeredFlow)
    def __init__(self, features: int, context: int = 0, **options: Any) -> None:
        layer = partial(_coupling, lambda _: Shift())
        super().__init__(layer, features, context, **options)
