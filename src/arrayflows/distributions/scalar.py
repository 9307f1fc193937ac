"""Distributions of single numbers."""

import math
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.distributions.base import Distribution
from arrayflows.params import parameter, positive_parameter
from arrayflows.tree import derived


class Normal(Distribution):
    """log p(x) = −½((x − loc)/scale)² − log(scale·√(2π)).

    >>> float(af.Normal(0.0, 1.0).log_prob(0.0).round(4))
    -0.9189
    """

    loc: Array
    scale: Array

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.loc = parameter(loc, "loc")
        self.scale = positive_parameter(scale, "scale")

    @derived
    def batch_shape(self) -> Shape:
        return ops.broadcast_shapes(self.loc.shape, self.scale.shape)

    def log_density(self, x: Array, context: Array | None) -> Array:
        xp, scale = ops.namespace(x), self.scale
        log_normaliser = xp.log(scale) + 0.5 * math.log(2 * math.pi)
        return -0.5 * xp.square((x - self.loc) / scale) - log_normaliser

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        return self.loc + self.scale * noise[0]
