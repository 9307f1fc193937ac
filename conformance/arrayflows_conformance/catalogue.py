"""Every public bijection, distribution and flow. One line here has it checked.

An entry is built on NumPy, and its parameters are then perturbed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import arrayflows as af
from arrayflows.backend import Shape
from arrayflows_conformance.inputs import perturbed


class Entry(NamedTuple):
    """How to make a module and, for a bijection, the shape of one input."""

    make: Callable[[], Any]
    shape: Shape = (3,)

    def build(self) -> Any:
        """The module, with perturbed float64 parameters."""
        with af.use_backend("numpy"):
            return perturbed(self.make().to(dtype="float64"))


SIGNED = np.array([1.5, -2.0, 1.0])
TRIANGLE = np.array([[1.5, 0.0, 0.0], [0.5, -2.0, 0.0], [-0.3, 0.4, 1.2]])
SMALL: dict[str, Any] = {"layers": 2, "hidden": (4,)}


def spline(shape: Shape = (3,), ends: str = "unconstrained") -> af.Bijection:
    """A spline whose range leaves some inputs in both tails."""
    return af.RationalQuadraticSpline.trainable(shape, 2, -2, 2, boundary_slopes=ends)


def coupling(mask: Any, transformer: af.Bijection, context: int = 0) -> af.Bijection:
    """A coupling layer with a tiny network."""
    return af.Coupling(mask, af.Conditioner.mlp(mask, transformer, context, hidden=[4]))


def conditional() -> af.Bijection:
    """An affine coupling with a context."""
    return coupling([True, False, True], af.Affine(), context=2)


def normal() -> af.Distribution:
    """Three independent normal distributions."""
    return af.Normal((3,), (3,))


BIJECTIONS = {
    "Shift": Entry(lambda: af.Shift((3,))),
    "Scale": Entry(lambda: af.Scale(SIGNED)),
    "Scale-per-channel": Entry(lambda: af.Scale((3,)), (2, 3)),
    "Affine": Entry(lambda: af.Affine((3,), (3,))),
    "BoundedAffine": Entry(lambda: af.BoundedAffine((3,), (3,))),
    "RationalQuadraticSpline": Entry(spline),
    "Permute": Entry(lambda: af.Permute([2, 0, 1])),
    "LULinear": Entry(lambda: af.LULinear(3)),
    "Coupling": Entry(conditional),
    "Coupling-function": Entry(
        lambda: af.Coupling([1, 0, 0], lambda a: af.Shift(a * a))
    ),
    "Chain": Entry(lambda: af.Chain([af.Scale(2.0), conditional(), af.LULinear(3)])),
    "Inverse": Entry(lambda: af.Chain([conditional(), af.Scale(SIGNED)]).invert()),
}

DISTRIBUTIONS = {
    "Normal": Entry(normal),
    "Uniform": Entry(lambda: af.Uniform(-2.0, np.array([1.0, 2.0, 3.0]))),
    "StudentT": Entry(lambda: af.StudentT(5.0, (3,), (3,))),
    "Logistic": Entry(lambda: af.Logistic((3,), (3,))),
    "Mixture": Entry(lambda: af.Mixture(normal())),
    "Mixture-of-a-list": Entry(lambda: af.Mixture([af.Normal(), af.Logistic(2.0)])),
    "Independent": Entry(lambda: af.Independent(normal(), 1)),
    "Repeat": Entry(lambda: af.Repeat(af.Normal(), (3,))),
    "Transformed": Entry(lambda: af.Transformed(normal(), conditional())),
    "NSF": Entry(lambda: af.NSF(3, context=2, bins=2, **SMALL)),
    "RealNVP": Entry(lambda: af.RealNVP(3, linear=True, **SMALL)),
    "NICE": Entry(lambda: af.NICE(3, activation="silu", **SMALL)),
}
