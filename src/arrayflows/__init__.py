"""Normalizing flows for NumPy, torch, JAX and CuPy."""

from arrayflows import interop, plot
from arrayflows.backend import Backend, available_backends, get_backend, use_backend
from arrayflows.bijections import *  # noqa: F403
from arrayflows.distributions import *  # noqa: F403
from arrayflows.domains import Interval
from arrayflows.estimation import *  # noqa: F403
from arrayflows.flows import *  # noqa: F403
from arrayflows.images import *  # noqa: F403
from arrayflows.io import *  # noqa: F403
from arrayflows.networks import *  # noqa: F403
from arrayflows.ops import namespace
from arrayflows.params import (
    Const,
    Constrained,
    freeze,
    parameter,
    parameters,
    positive_parameter,
    value_and_grad,
    with_parameters,
)
from arrayflows.training import *  # noqa: F403
from arrayflows.tree import Module

__all__ = [
    "Backend",
    "Const",
    "Constrained",
    "Interval",
    "Module",
    "available_backends",
    "freeze",
    "get_backend",
    "interop",
    "namespace",
    "parameter",
    "parameters",
    "plot",
    "positive_parameter",
    "use_backend",
    "value_and_grad",
    "with_parameters",
]
