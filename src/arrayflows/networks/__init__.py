"""Networks that condition one part of a flow on another."""

from arrayflows.networks.dropout import dropout_units, with_dropout
from arrayflows.networks.masked import MaskedMLP
from arrayflows.networks.mlp import MLP

__all__ = ["MLP", "MaskedMLP", "dropout_units", "with_dropout"]
