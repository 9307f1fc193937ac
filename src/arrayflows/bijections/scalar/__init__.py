"""Bijections that act on each entry alone."""

from arrayflows.bijections.scalar.affine import Affine, BoundedAffine, Scale, Shift
from arrayflows.bijections.scalar.base import ScalarBijection
from arrayflows.bijections.scalar.exponential import Exp, Sinh, Softplus
from arrayflows.bijections.scalar.powers import BetaStretch, Power
from arrayflows.bijections.scalar.sigmoidal import (
    GaussianCDF,
    Logit,
    Sigmoid,
    Tan,
    Tanh,
)

__all__ = [
    "Affine",
    "BetaStretch",
    "BoundedAffine",
    "Exp",
    "GaussianCDF",
    "Logit",
    "Power",
    "ScalarBijection",
    "Scale",
    "Shift",
    "Sigmoid",
    "Sinh",
    "Softplus",
    "Tan",
    "Tanh",
]
