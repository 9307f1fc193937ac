"""Ready-made flows."""

from arrayflows.flows.coupling import NICE, NSF, RealNVP

__all__ = ["NICE", "NSF", "RealNVP"]
