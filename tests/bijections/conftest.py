"""Fixtures for the bijections' tests."""

import numpy as np
import pytest
from helpers import forget_programs

from arrayflows_numpy import kernels, native


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["fused", "unfused"])
def kernel(request, monkeypatch):
    """Run splines as one kernel, then as separate operations."""
    if request.param == "fused" and not native.AVAILABLE:
        pytest.skip("Fused kernels need llvmlite.")
    monkeypatch.setattr(native, "AVAILABLE", request.param == "fused")
    forget_programs()  # a recorded one keeps its kernels
    yield request.param
    forget_programs()


@pytest.fixture
def compiled(kernel, monkeypatch):
    """Like `kernel`, with fused kernels compiled at once."""
    monkeypatch.setattr(kernels, "PATIENCE", 0)
