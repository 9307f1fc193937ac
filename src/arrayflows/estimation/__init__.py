"""One call from a table to a fitted density."""

from arrayflows.estimation.estimate import estimate_density

__all__ = ["estimate_density"]
