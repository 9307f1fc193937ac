"""Base distributions, and their transformations."""

from arrayflows.distributions.base import Distribution
from arrayflows.distributions.gaussian import LogNormal, MultivariateNormal
from arrayflows.distributions.mixture import Mixture
from arrayflows.distributions.product import Independent, Repeat
from arrayflows.distributions.scalar import Logistic, Normal, StudentT, Uniform
from arrayflows.distributions.transformed import Transformed

__all__ = [
    "Distribution",
    "Independent",
    "LogNormal",
    "Logistic",
    "Mixture",
    "MultivariateNormal",
    "Normal",
    "Repeat",
    "StudentT",
    "Transformed",
    "Uniform",
]
