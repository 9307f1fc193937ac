"""Flows as torch modules, distributions, transforms and exported programs."""

from arrayflows.interop.torch.distribution import FlowDistribution, as_distribution
from arrayflows.interop.torch.module import FlowModule, as_module, export
from arrayflows.interop.torch.transform import FlowTransform, as_transform

__all__ = [
    "FlowDistribution",
    "FlowModule",
    "FlowTransform",
    "as_distribution",
    "as_module",
    "as_transform",
    "export",
]
