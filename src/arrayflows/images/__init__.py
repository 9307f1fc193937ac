"""Flows for images of shape (height, width, channels)."""

from arrayflows.images.actnorm import ActNorm
from arrayflows.images.architectures import Glow, ImageRealNVP
from arrayflows.images.couplings import ChannelCoupling, CheckerboardCoupling
from arrayflows.images.flow import ImageFlow, bits_per_dim
from arrayflows.images.networks import ConvNet, ResidualConvNet
from arrayflows.images.pixels import dequantise, to_pixels
from arrayflows.images.scales import FactorOut, Squeeze

__all__ = [
    "ActNorm",
    "ChannelCoupling",
    "CheckerboardCoupling",
    "ConvNet",
    "FactorOut",
    "Glow",
    "ImageFlow",
    "ImageRealNVP",
    "ResidualConvNet",
    "Squeeze",
    "bits_per_dim",
    "dequantise",
    "to_pixels",
]
