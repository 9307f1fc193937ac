"""Every public bijection, distribution and flow. One line here has it checked.

An entry is built on NumPy, and its parameters are then perturbed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import arrayflows as af
from arrayflows.backend import Array, Shape
from arrayflows_conformance.inputs import perturbed


class Entry(NamedTuple):
    """How to make a module and, for a bijection, the shape of one input."""

    make: Callable[[], Any]
    shape: Shape = (3,)
    spread: float = 0.2  # of the noise; more would saturate an image flow's sigmoid

    def build(self) -> Any:
        """The module, with perturbed float64 parameters."""
        with af.use_backend("numpy"):
            return perturbed(self.make().to(dtype="float64"), self.spread)


SIGNED = np.array([1.5, -2.0, 1.0])
TRIANGLE = np.array([[1.5, 0.0, 0.0], [0.5, -2.0, 0.0], [-0.3, 0.4, 1.2]])
TRIANGLES = np.stack([TRIANGLE, -0.8 * TRIANGLE])
SMALL: dict[str, Any] = {"layers": 2, "hidden": (4,)}
TINY: dict[str, Any] = {"hidden": 2, "alpha": 0.05}
IMAGE = (2, 4, 1)


def glow() -> af.Glow:
    """A conditional Glow with one step."""
    return af.Glow(IMAGE, context=2, scales=1, steps=1, **TINY)


def image_real_nvp() -> af.ImageRealNVP:
    """A Real NVP with one scale."""
    return af.ImageRealNVP(IMAGE, scales=1, blocks=0, **TINY)


def reverse(x: Array) -> Array:
    """Reverse the last axis."""
    return af.namespace(x).flip(x, axis=-1)


def conditional() -> af.Bijection:
    """An affine coupling with a context."""
    mask = [True, False, True]
    return af.Coupling(mask, af.Conditioner.mlp(mask, af.Affine(), 2, hidden=(4,)))


def normal() -> af.Distribution:
    """Three independent normal distributions."""
    return af.Normal((3,), (3,))


BIJECTIONS = {
    "Shift": Entry(lambda: af.Shift((3,))),
    "Scale": Entry(lambda: af.Scale(SIGNED)),
    "Scale-per-channel": Entry(lambda: af.Scale((3,)), (2, 3)),
    "Affine": Entry(lambda: af.Affine((3,), (3,))),
    "BoundedAffine": Entry(lambda: af.BoundedAffine((3,), (3,))),
    "Exp": Entry(af.Exp),
    "Softplus": Entry(af.Softplus),
    "Sigmoid": Entry(af.Sigmoid),
    "Logit": Entry(lambda: af.Logit(0.05)),
    "Tanh": Entry(af.Tanh),
    "Tan": Entry(af.Tan),
    "Sinh": Entry(af.Sinh),
    "Power": Entry(lambda: af.Power((3,))),
    "GaussianCDF": Entry(lambda: af.GaussianCDF((3,), np.full(3, 1.5))),
    "BetaStretch": Entry(lambda: af.BetaStretch((3,))),
    "RationalQuadraticSpline": Entry(lambda: af.RationalQuadraticSpline((3, 7), -2, 2)),
    "InnerSpline": Entry(lambda: af.InnerSpline((3, 5), -2, 2)),
    "Constrained": Entry(lambda: af.Scale(af.Constrained((3,), af.Softplus()))),
    "Reshape": Entry(lambda: af.Reshape((2, 3), (6,)), (2, 3)),
    "ExpandDims": Entry(lambda: af.ExpandDims(-2)),
    "SqueezeDims": Entry(lambda: af.SqueezeDims(-2), (1, 3)),
    "Rearrange": Entry(lambda: af.Rearrange(reverse, reverse)),
    "TriangularLinear": Entry(lambda: af.TriangularLinear(TRIANGLE)),
    "TriangularLinear-batch": Entry(lambda: af.TriangularLinear(TRIANGLES), (2, 3)),
    "OperatorLinear": Entry(lambda: af.OperatorLinear(af.DiagonalOperator(SIGNED))),
    "Partial": Entry(lambda: af.Partial(conditional(), context=np.ones(2))),
    "Permute": Entry(lambda: af.Permute([2, 0, 1])),
    "LULinear": Entry(lambda: af.LULinear(3)),
    "Coupling": Entry(conditional),
    "Coupling-function": Entry(
        lambda: af.Coupling([1, 0, 0], lambda a: af.Shift(a * a))
    ),
    "Autoregressive": Entry(
        lambda: af.Autoregressive(3, af.Affine(), 2, hidden=(4,), order=[2, 0, 1])
    ),
    "Chain": Entry(lambda: af.Chain([af.Scale(2.0), conditional(), af.LULinear(3)])),
    "ActNorm": Entry(lambda: af.ActNorm(3), (2, 3)),
    "Squeeze": Entry(af.Squeeze, IMAGE),
    "FactorOut": Entry(lambda: af.FactorOut(af.LULinear(2)), (1, 2, 4)),
    "ChannelCoupling": Entry(
        lambda: af.ChannelCoupling((2, 2, 3), partial(af.ConvNet, hidden=5)), (2, 2, 3)
    ),
    "CheckerboardCoupling": Entry(
        lambda: af.CheckerboardCoupling(
            IMAGE, partial(af.ResidualConvNet, hidden=3, blocks=1, context=2)
        ),
        IMAGE,
    ),
    "Glow-bijection": Entry(lambda: glow().bijection, IMAGE),
    "Inverse": Entry(lambda: af.Chain([conditional(), af.Scale(SIGNED)]).invert()),
}

DISTRIBUTIONS = {
    "Normal": Entry(normal),
    "Uniform": Entry(lambda: af.Uniform(-2.0, np.array([1.0, 2.0, 3.0]))),
    "StudentT": Entry(lambda: af.StudentT(5.0, (3,), (3,))),
    "Logistic": Entry(lambda: af.Logistic((3,), (3,))),
    "LogNormal": Entry(lambda: af.LogNormal((3,), (3,))),
    "MultivariateNormal": Entry(lambda: af.MultivariateNormal((3,), TRIANGLE)),
    "Mixture": Entry(lambda: af.Mixture(normal())),
    "Mixture-list": Entry(lambda: af.Mixture([af.Normal(0, 1), af.Logistic(2, 1)])),
    "Independent": Entry(lambda: af.Independent(normal(), 1)),
    "Repeat": Entry(lambda: af.Repeat(af.Normal(0, 1), (3,))),
    "Transformed": Entry(lambda: af.Transformed(normal(), conditional())),
    "Flow": Entry(lambda: af.Flow(normal(), af.LULinear(3))),
    "NSF": Entry(lambda: af.NSF(3, context=2, bins=2, **SMALL)),
    "MAF": Entry(lambda: af.MAF(3, context=2, **SMALL)),
    "IAF": Entry(lambda: af.IAF(3, layers=1, hidden=(2,))),
    "RealNVP": Entry(lambda: af.RealNVP(3, linear=True, **SMALL)),
    "ImageFlow": Entry(
        lambda: af.ImageFlow(af.Repeat(af.Normal(0.0, 1.0), IMAGE), af.Tanh())
    ),
    "Glow": Entry(glow, spread=0.05),
    "ImageRealNVP": Entry(image_real_nvp, spread=0.05),
    "NICE": Entry(lambda: af.NICE(3, activation="silu", **SMALL)),
}
