"""A shift and scale for each channel, which `fit` sets from the data."""

from collections.abc import Callable

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array
from arrayflows.bijections.scalar import Affine
from arrayflows.params import parameters, with_parameters
from arrayflows.training.rows import to_host


class ActNorm(Affine):
    """y = scale · x + shift along the last axis (Kingma and Dhariwal 2018).

    It starts as the identity. While it still is exactly that, `fit` first sets it to
    give each channel of one batch mean 0 and variance 1 on the side of the noise.

    >>> flow = af.ActNorm(2)(af.Normal(af.Const([0.0, 0.0]), af.Const(1.0)))
    >>> x = np.random.default_rng(0).normal(100.0, 5.0, (256, 2))
    >>> af.fit(flow, x, epochs=1, progress=False)[0].bijection.shift.round(-1)
    array([100., 100.])
    """

    def __init__(self, channels: int) -> None:
        shape = (checks.count(channels, "channels"),)
        super().__init__(shape, shape)

    @property
    def needs_calibration(self) -> bool:
        """Whether it is trainable, and was never changed."""
        own = parameters(self).values()
        return len(own) == 2 and not any(to_host(x).any() for x in own)

    def calibrated(
        self, x: Array, inverse: bool, average: Callable[[np.ndarray], np.ndarray]
    ) -> "ActNorm":
        """Return the layer that standardises `x` in one direction."""
        columns = to_host(ops.columns(x)).astype(np.float64)
        mean = average(columns.mean(axis=1))
        mean += average(np.mean(columns - mean[:, None], axis=1))  # what rounding lost
        spread = np.sqrt(average(np.mean((columns - mean[:, None]) ** 2, axis=1)))
        # A channel that is constant but for rounding keeps its scale.
        noise = 4 * ops.namespace(x).finfo(x.dtype).eps * np.abs(mean)
        spread = np.where(spread > noise, spread, 1.0)
        shift, scale = (mean, spread) if inverse else (-mean / spread, 1 / spread)
        return with_parameters(self, {"shift": shift, "scale.log": np.log(scale)})
