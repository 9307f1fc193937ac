"""Ready-made autoregressive flows for tables."""

from typing import Any

from arrayflows.bijections.autoregressive import Autoregressive
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.scalar import BoundedAffine
from arrayflows.flows.layered import LayeredFlow
from arrayflows.flows.options import options_of


def autoregressive_layer(
    transformer: Bijection, index: int, features: int, context: int, **options: Any
) -> Bijection:
    """Make a layer that samples in one pass. Every other one reverses the features."""
    order = range(features)[:: -1 if index % 2 else 1]
    return Autoregressive(features, transformer, context, order=order, **options)


def _affine(*sizes: Any, **network: Any) -> Bijection:
    predict = ("shift", "raw_scale")
    return autoregressive_layer(BoundedAffine(), *sizes, predict=predict, **network)


class MAF(LayeredFlow):
    """A masked autoregressive flow (Papamakarios et al. 2017), quickest at `log_prob`.

    Each layer maps data to noise by zᵢ = xᵢ·exp(c·tanh(sᵢ)) + tᵢ, where sᵢ and tᵢ
    depend on the xⱼ before i, and c is learned. `__init__` describes the arguments.

    >>> af.MAF(3).log_prob(np.zeros((5, 3))).shape
    (5,)
    """

    @options_of(LayeredFlow)
    def __init__(self, features: int, context: int = 0, **options: Any) -> None:
        def layer(*sizes: Any, **network: Any) -> Bijection:
            return _affine(*sizes, **network).invert()

        super().__init__(layer, features, context, **options)


class IAF(LayeredFlow):
    """An inverse autoregressive flow (Kingma et al. 2016), quickest at `sample`.

    It has the layers of `MAF`, facing from noise to data, which suits variational
    inference. `__init__` describes the arguments.

    >>> x, log_prob = af.IAF(3).sample_and_log_prob(5, rng=0)
    >>> x.shape, log_prob.shape
    ((5, 3), (5,))
    """

    @options_of(LayeredFlow)
    def __init__(self, features: int, context: int = 0, **options: Any) -> None:
        super().__init__(_affine, features, context, **options)
