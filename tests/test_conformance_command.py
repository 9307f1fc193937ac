"""The suite's command line, run as a user would in a project of their own."""

import subprocess
import sys

import pytest

import arrayflows as af
from arrayflows_conformance import test_catalogue

SUITE = "--pyargs", "arrayflows_conformance"
CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--backend", choices=["theirs"])
    parser.addoption("--device")
"""
THEIR_TEST = """
import os, sys

def test_theirs(pytestconfig):
    assert pytestconfig.getoption("--backend") == "theirs"
    assert pytestconfig.getoption("--device") == "phone"
    assert not {"arrayflows", "arrayflows_conformance"} & set(sys.modules)
    assert "JAX_ENABLE_X64" not in os.environ
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs pytest in a project that has its own --backend and --device."""
    monkeypatch.delenv("JAX_ENABLE_X64")
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_theirs.py").write_text(THEIR_TEST)
    (tmp_path / "numpy").mkdir()
    (tmp_path / "numpy/conftest.py").write_text("raise RuntimeError('not a path')")

    def run(*arguments):
        command = [sys.executable, "-P", "-m", "pytest", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    return run


def test_other_projects_are_left_alone(run):
    code, output = run("test_theirs.py", "--backend", "theirs", "--device", "phone")
    assert code == 0, output
    assert "largest errors" not in output


@pytest.mark.parametrize("workers", [(), ("-n", "1")], ids=["alone", "xdist"])
def test_the_suite_ends_with_a_table(run, workers):
    if workers:
        pytest.importorskip("xdist")
    options = "--backend", "numpy", "--device", "cpu", "-k", "LULinear"
    code, output = run(*SUITE, *options, *workers)
    assert code == 0, output
    table = output.partition("largest errors of numpy")[2].splitlines()
    [row] = [line for line in table if line.startswith("inverse both ways")]
    single, name, double, _ = row.split()[-4:]
    assert name == "LULinear"
    assert 0 < float(double) < 1e-12 < float(single) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--backend=absent"], "Unknown backend 'absent'"),
        (["--backend", "numpy", "--device", "cuda"], "has no device 'cuda'"),
    ],
)
def test_what_is_asked_for_and_missing_fails(run, options, message):
    code, output = run(*SUITE, *options)
    assert code == pytest.ExitCode.USAGE_ERROR
    assert message in output


def test_a_public_class_outside_the_catalogue_fails(monkeypatch):

    class Newcomer(af.Shift):
        pass

    monkeypatch.setattr(af, "Newcomer", Newcomer, raising=False)
    with pytest.raises(AssertionError, match="Newcomer"):
        test_catalogue.test_every_public_class_is_in_the_catalogue()
