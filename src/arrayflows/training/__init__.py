"""Fitting a flow to data."""

from arrayflows.training.fit import fit
from arrayflows.training.history import History
from arrayflows.training.variational import VariationalHistory, fit_variational
from arrayflows.training.variational_target import Evidence, estimate_evidence

__all__ = [
    "Evidence",
    "History",
    "VariationalHistory",
    "estimate_evidence",
    "fit",
    "fit_variational",
]
