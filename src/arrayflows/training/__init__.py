"""Fitting a flow to data."""

from arrayflows.training.fit import fit
from arrayflows.training.history import History

__all__ = ["History", "fit"]
