"""Ready-made flows."""

from arrayflows.flows.autoregressive import IAF, MAF
from arrayflows.flows.coupling import NICE, NSF, RealNVP
from arrayflows.flows.flow import Flow

__all__ = ["IAF", "MAF", "NICE", "NSF", "Flow", "RealNVP"]
