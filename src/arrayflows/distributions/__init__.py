"""Base distributions, and their transformations."""

from arrayflows.distributions.base import Distribution
from arrayflows.distributions.mixture import Mixture
from arrayflows.distributions.product import Independent, Repeat
from arrayflows.distributions.scalar import Logistic, Normal, StudentT, Uniform
from arrayflows.distributions.transformed import Transformed

__all__ = [
    "Distribution",
    "Independent",
    "Logistic",
    "Mixture",
    "Normal",
    "Repeat",
    "StudentT",
    "Transformed",
    "Uniform",
]
