import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import arrayflows as af
from arrayflows.backend.registry import plugins


def python(code, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_a_small_numpy_call_loads_no_framework_and_no_compiler():
    code = """
import sys, arrayflows as af
af.NSF(4).log_prob([[0.0] * 4] * 100)
print({"torch", "jax", "cupy", "llvmlite", "scipy"} & set(sys.modules))
"""
    assert python(code) == "set()"


def test_a_missing_framework_says_what_to_install():
    code = """
import sys; sys.modules["torch"] = None
import arrayflows as af
try:
    af.NSF(2, backend="torch")
except ImportError as error:
    print(error)
"""
    assert "pip install 'arrayflows[torch]'" in python(code)


def test_a_broken_plugin_spoils_nothing_else(tmp_path):
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[arrayflows]\nbroken = broken\n")
    (tmp_path / "broken.py").write_text("raise RuntimeError('no licence')")
    code = """
import runpy, sys
sys.modules["torch"] = sys.modules["jax"] = None
runpy.run_module("arrayflows")
import arrayflows as af
print("broken" in af.available_backends())
"""
    lines = python(code, PYTHONPATH=str(tmp_path)).splitlines()
    assert f"numpy {np.__version__}: cpu" in lines
    assert any(line.startswith("broken") and "no licence" in line for line in lines)
    assert lines[-1] == "False"


def test_the_bundled_backends_are_entry_points():
    assert {"numpy", "torch", "jax", "cupy"} <= set(plugins())
    with pytest.raises(ValueError, match=r"'tensorflow'.*numpy"):
        af.get_backend("tensorflow")


def backend_of_flow(**options):
    return af.get_backend(af.NICE(2, layers=1, **options).base.loc).name


def test_the_default_backend_nests_and_yields_to_an_argument(backend):
    assert backend_of_flow() == backend.name
    assert backend_of_flow(backend="numpy") == "numpy"
    with af.use_backend("numpy"):
        assert backend_of_flow() == "numpy"
    assert backend_of_flow() == backend.name


def test_other_threads_take_the_default_from_the_environment(backend, monkeypatch):
    monkeypatch.setenv("ARRAYFLOWS_BACKEND", backend.name)
    found = []
    with af.use_backend("numpy"):
        thread = threading.Thread(target=lambda: found.append(backend_of_flow()))
        thread.start()
        thread.join()
    assert found == [backend.name]
