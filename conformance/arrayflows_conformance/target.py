"""The backend, device and floating type under test, and how results are compared."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np

import arrayflows as af
from arrayflows.backend import Array, Backend
from arrayflows.backend.transfer import dtype_name, resolve_device, resolve_dtype

M = TypeVar("M", bound=af.Module)

# Bounds on |actual − expected| / (1 + |expected|).
TOLERANCES = {"float32": 2e-4, "float64": 1e-10}
DTYPES = tuple(TOLERANCES)


class Target:
    """Moves arrays to one place and back, and keeps the largest error of each check."""

    def __init__(
        self,
        backend: Backend,
        device: Any = None,
        dtype: str = "float32",
        tolerance: float | None = None,
    ) -> None:
        self.backend, self.dtype = backend, resolve_dtype(backend, dtype)
        self.device = resolve_device(backend, device) or backend.devices()[0]
        self.tolerance = TOLERANCES[self.dtype] if tolerance is None else tolerance
        self.errors: dict[str, float] = {}

    def __str__(self) -> str:
        return f"{self.backend.name}, {self.device}, {self.dtype}"

    @property
    def has_gradients(self) -> bool:
        """Whether the backend claims to differentiate."""
        return type(self.backend).value_and_grad is not Backend.value_and_grad

    def rounded(self, x: Any) -> np.ndarray:
        """The float64 values that `put` would give the backend."""
        return np.asarray(x, self.dtype).astype(np.float64)

    def put(self, x: Any) -> Array:
        """Make an array here from NumPy values."""
        return self.backend.asarray(np.array(x, self.dtype), self.device)

    def place(self, module: M) -> M:
        """Move a module here."""
        return module.to(self.backend, device=self.device, dtype=self.dtype)

    def fetch(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Copy results to the host, checking their backend, device and type."""
        for x in arrays:
            owner = af.get_backend(x)
            found = f"{owner.name}, {owner.device_of(x)}, {dtype_name(x)}"
            if found != str(self):
                raise AssertionError(f"Expected a result in ({self}), not ({found}).")
        return [self.backend.to_numpy(x).astype(np.float64) for x in arrays]

    def expect(
        self,
        check: str,
        actual: Sequence[Any],
        expected: Sequence[Any],
        oracle_error: float = 0.0,
    ) -> None:
        """Raise AssertionError unless two lists of NumPy arrays agree."""
        tolerance = self.tolerance + oracle_error
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            got, wanted = np.asarray(got), np.asarray(wanted)
            failure = f"Failed {check!r} ({self}): result {index}"
            if got.shape != wanted.shape:
                raise AssertionError(
                    f"{failure} has shape {got.shape}, not {wanted.shape}."
                )
            errors = _errors(got, wanted)
            largest = float(errors.max(initial=0.0))
            self.errors[check] = max(largest, self.errors.get(check, 0.0))
            if largest > tolerance:
                at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
                raise AssertionError(
                    f"{failure} at {at} is {got[at]}, not {wanted[at]}. The error, "
                    f"{largest:.1e}, is above the tolerance of {tolerance:.1e}."
                )

    def unaided(self) -> AbstractContextManager[Any]:
        """Make the backend compute for itself, without a stand-in."""
        return patch.object(self.backend, "stand_in", lambda: None)

    @contextmanager
    def eager(self) -> Iterator[None]:
        """Make public calls run as written, neither compiled nor chunked."""
        with self.unaided(), patch.object(self.backend, "is_traced", lambda _: True):
            yield

    @contextmanager
    def unfused(self) -> Iterator[None]:
        """Like `eager`, and without kernels too."""
        plain = partial(Backend.elementwise, self.backend)
        with self.eager(), patch.object(self.backend, "elementwise", plain):
            yield


def _errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Relative for large values and absolute for small. An infinity must be exact."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual - expected) / (1 + np.abs(expected))
    return np.where(actual == expected, 0.0, np.where(np.isnan(errors), np.inf, errors))
