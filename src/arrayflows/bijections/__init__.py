"""Invertible maps."""

from arrayflows.bijections import masks
from arrayflows.bijections.autoregressive import Autoregressive
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.coupling import Coupling
from arrayflows.bijections.linear import LULinear, OperatorLinear, TriangularLinear
from arrayflows.bijections.operators import DiagonalOperator, TriangularOperator
from arrayflows.bijections.rearrange import Rearrange
from arrayflows.bijections.scalar import (
    Affine,
    BetaStretch,
    BoundedAffine,
    Exp,
    GaussianCDF,
    Logit,
    Power,
    ScalarBijection,
    Scale,
    Shift,
    Sigmoid,
    Sinh,
    Softplus,
    Tan,
    Tanh,
)
from arrayflows.bijections.shape import ExpandDims, Permute, Reshape, SqueezeDims
from arrayflows.bijections.spline import InnerSpline, RationalQuadraticSpline
from arrayflows.bijections.wrappers import Partial, invert

__all__ = [
    "Affine",
    "Autoregressive",
    "BetaStretch",
    "Bijection",
    "BoundedAffine",
    "Chain",
    "Conditioner",
    "Coupling",
    "DiagonalOperator",
    "Exp",
    "ExpandDims",
    "GaussianCDF",
    "InnerSpline",
    "LULinear",
    "Logit",
    "OperatorLinear",
    "Partial",
    "Permute",
    "Power",
    "RationalQuadraticSpline",
    "Rearrange",
    "Reshape",
    "ScalarBijection",
    "Scale",
    "Shift",
    "Sigmoid",
    "Sinh",
    "Softplus",
    "SqueezeDims",
    "Tan",
    "Tanh",
    "TriangularLinear",
    "TriangularOperator",
    "invert",
    "masks",
]
