"""Fixtures for the bijections' tests."""

import numpy as np
import pytest

from arrayflows import execution
from arrayflows_numpy import kernels


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_collection_modifyitems(items):
    """JAX has one way to run a kernel, so it needs each such test once."""

    def repeats(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        return params.get("backend") == "jax" and params.get("kernel") == "fused"

    items[:] = [item for item in items if not repeats(item)]


@pytest.fixture(params=["fused", "unfused"])
def kernel(request, monkeypatch):
    """Run splines as one kernel, then as separate operations."""
    if request.param == "fused" and not kernels.AVAILABLE:
        pytest.skip("Fused kernels need numba.")
    monkeypatch.setattr(kernels, "AVAILABLE", request.param == "fused")
    execution._compiled.cache_clear()  # a recorded program keeps its kernels
    yield request.param
    execution._compiled.cache_clear()


@pytest.fixture
def compiled(kernel, monkeypatch):
    """Like `kernel`, with fused kernels compiled at once."""
    monkeypatch.setattr(kernels, "PATIENCE", 0)
