"""Fitting a flow to data."""

from arrayflows.training.fit import fit

__all__ = ["fit"]
