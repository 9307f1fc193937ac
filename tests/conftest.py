"""Fixtures that run one test body on every backend."""

import os
from importlib.util import find_spec

import pytest

import arrayflows as af

os.environ.setdefault("JAX_ENABLE_X64", "1")


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        help="Comma-separated backends that must work; by default, those installed.",
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        asked = metafunc.config.getoption("--backends")
        installed = [name for name in ("numpy", "torch", "jax") if find_spec(name)]
        names = asked.split(",") if asked else installed
        metafunc.parametrize("backend", names, indirect=True)


@pytest.fixture
def backend(request):
    """Each backend in turn, as the default for constructors."""
    with af.use_backend(request.param) as backend:
        yield backend
