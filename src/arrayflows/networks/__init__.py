"""Networks that condition one part of a flow on another."""

from arrayflows.networks.mlp import MLP

__all__ = ["MLP"]
