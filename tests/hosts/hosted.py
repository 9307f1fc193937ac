"""Small flows and problems with known answers, for the tests of all hosts."""

import numpy as np
from helpers import perturbed

import arrayflows as af

TINY = {"layers": 2, "hidden": (8,)}

# z ~ N(0, I) and OBSERVED ~ N(DESIGN z, I), so the posterior of z is normal.
DESIGN, OBSERVED = np.array([[2.0, 1.5], [0.0, 1.0]]), np.array([3.0, -1.0])
COVARIANCE = np.linalg.inv(np.eye(2) + DESIGN.T @ DESIGN)
MEAN = COVARIANCE @ DESIGN.T @ OBSERVED


def rows(count, *shape, seed=0):
    return np.random.default_rng(seed).standard_normal((count, *shape), np.float32)


def spline_flow(context=0, **options):
    return perturbed(af.NSF(3, context, bins=3, **TINY, **options))


def affine_flow(context=0, **options):
    return perturbed(af.RealNVP(3, context, **TINY, **options))


def partly_bounded():
    """Independent columns on (1, 3), (2, ∞), (−∞, −1) and the whole line."""

    class PartlyBounded(af.Distribution):
        ends: np.ndarray
        event_shape = (4,)

        @property
        def support(self):
            return af.Interval(self.ends[0], self.ends[1])

    ends = np.array([[1, 2, -np.inf, -np.inf], [3, np.inf, -1, np.inf]])
    return PartlyBounded(af.Const(ends))


def exportable(name):
    """A flow of each kind, and a function from a number of rows to its inputs."""
    if name == "spline":
        return spline_flow(2, linear=True), lambda n: (rows(n, 3), rows(n, 2, seed=1))
    if name == "autoregressive":
        base = af.StudentT(4.0)
        flow = af.MAF(3, layers=1, hidden=(8,), activation="softplus", base=base)
        return perturbed(flow), lambda n: (rows(n, 3),)
    if name == "sequential":  # its density takes one step for each feature
        return perturbed(af.IAF(3, layers=1, hidden=(8,))), lambda n: (rows(n, 3),)
    if name == "image":
        flow = af.Glow((4, 4, 1), scales=1, steps=1, hidden=4)
        return perturbed(flow, 0.05), lambda n: (np.abs(np.tanh(rows(n, 4, 4, 1))),)
    table = 1.7e9 + 100 * rows(50, 2).astype(np.float64)
    flow = af.estimate_density(
        table, bounds={0: (0, None)}, **TINY, epochs=2, progress=False
    )
    return flow, lambda n: (1.7e9 + 100 * rows(n, 2, seed=2).astype(np.float64),)


EXPORTABLE = ["spline", "autoregressive", "sequential", "image", "table"]
