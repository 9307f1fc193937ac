"""A shift and scale for each channel, which `fit` sets from the data."""

import numpy as np

from arrayflows import checks
from arrayflows.bijections.scalar import Affine
from arrayflows.params import with_parameters
from arrayflows.training.calibration import is_untrained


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
        return is_untrained(self)

    def calibrated(
        self, mean: np.ndarray, spread: np.ndarray, inverse: bool
    ) -> "ActNorm":
        """Return the layer that standardises such an input to one direction."""
        shift, scale = (mean, spread) if inverse else (-mean / spread, 1 / spread)
        return with_parameters(self, {"shift": shift, "scale.log": np.log(scale)})
