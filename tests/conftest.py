"""Runs one test body on every backend, and no test twice in one run of nox."""

import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest

import arrayflows as af

os.environ.setdefault("JAX_ENABLE_X64", "1")
# A shell makes its background jobs ignore Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        help="Comma-separated backends that must work; by default, those installed.",
    )
    parser.addoption(
        "--unaided",
        action="store_true",
        help="Have each framework compute for itself, as it does on a GPU.",
    )
    parser.addoption(
        "--ledger",
        type=Path,
        help="A file of tests to leave out, to which those that pass are added.",
    )


def pytest_configure(config):
    if path := config.getoption("--ledger"):
        config.pluginmanager.register(Ledger(path))


class Ledger:
    """Leaves to a later environment only what an earlier one could not run."""

    def __init__(self, path):
        self.path = path

    def pytest_collection_modifyitems(self, config, items):
        passed = set(self.path.read_text().splitlines())
        config.hook.pytest_deselected(items=[x for x in items if x.nodeid in passed])
        items[:] = [x for x in items if x.nodeid not in passed]

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item):
        # This comes after pytest's own hook, so not if the test failed or skipped.
        with self.path.open("a") as file:
            file.write(f"{item.nodeid}\n")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        asked = metafunc.config.getoption("--backends")
        installed = [name for name in ("numpy", "torch", "jax") if find_spec(name)]
        names = asked.split(",") if asked else installed
        marked = [pytest.param(name, marks=pytest.mark.backend) for name in names]
        metafunc.parametrize("backend", marked, indirect=True)


@pytest.fixture
def backend(request, monkeypatch):
    """Each backend in turn, as the default for constructors."""
    with af.use_backend(request.param) as backend:
        if request.config.getoption("--unaided"):
            monkeypatch.setattr(backend, "stand_in", lambda: None)
        yield backend
