"""Invertible maps."""

from arrayflows.bijections import masks
from arrayflows.bijections.base import Bijection, invert
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.coupling import Coupling
from arrayflows.bijections.linear import LULinear, Permute
from arrayflows.bijections.scalar import (
    Affine,
    BoundedAffine,
    ScalarBijection,
    Scale,
    Shift,
)
from arrayflows.bijections.spline import RationalQuadraticSpline

__all__ = [
    "Affine",
    "Bijection",
    "BoundedAffine",
    "Chain",
    "Conditioner",
    "Coupling",
    "LULinear",
    "Permute",
    "RationalQuadraticSpline",
    "ScalarBijection",
    "Scale",
    "Shift",
    "invert",
    "masks",
]
