"""array-api-strict as a backend. It evaluates and samples, but has no gradients."""

from typing import Any

import array_api_strict as xp
import numpy as np

from arrayflows.backend import Array, Backend, Random, Shape, hookimpl

# "device1" is make-believe, but mixing it with the CPU fails as a GPU's would.
DEVICES = {"cpu": xp.Device("CPU_DEVICE"), "device1": xp.Device("device1")}
NUMPY_TYPES = {xp.float32: np.float32, xp.float64: np.float64}


class StrictRandom:
    """Draws with NumPy, since the standard has no random numbers."""

    def __init__(self, rng: Any, device: str | None) -> None:
        self.generator = np.random.default_rng(rng)
        self.device = DEVICES[device or "cpu"]

    def normal(self, shape: Shape, dtype: Any) -> Array:
        draws = self.generator.standard_normal(shape, NUMPY_TYPES[dtype])
        return xp.asarray(draws, device=self.device)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        draws = self.generator.random(shape, NUMPY_TYPES[dtype])
        return xp.asarray(draws, device=self.device)

    def permutation(self, n: int) -> Array:
        return xp.asarray(self.generator.permutation(n), device=self.device)


class StrictBackend(Backend):
    """The three abstract methods, and two more because there are two devices."""

    name, version, xp = "strict", xp.__version__, xp
    array_types = (type(xp.asarray(0.0)),)

    def asarray(self, x: Array, device: str | None = None) -> Array:
        return xp.asarray(x, device=DEVICES[device] if device else None)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.from_dlpack(x.to_device(DEVICES["cpu"]))

    def random(self, rng: Any, device: str | None) -> Random:
        return StrictRandom(rng, device)

    def devices(self) -> list[str]:
        return list(DEVICES)

    def device_of(self, x: Array) -> str | None:
        return next(name for name, device in DEVICES.items() if device == x.device)


@hookimpl
def arrayflows_backend() -> Backend:
    """Return the backend. This module is the entry point named `strict`."""
    return StrictBackend()
