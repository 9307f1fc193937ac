"""Base distributions, and their transformations."""

from arrayflows.distributions.base import Distribution
from arrayflows.distributions.scalar import Normal
from arrayflows.distributions.transformed import Transformed

__all__ = ["Distribution", "Normal", "Transformed"]
