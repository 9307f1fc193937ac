"""Where NumPy computes for another framework, or a call is small, nothing shows it."""

import importlib.metadata
import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import forget_programs, perturbed

import arrayflows as af
from arrayflows_numpy import native
from arrayflows_numpy.native import replay, routine

pytest.importorskip("llvmlite")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    forget_programs()
    monkeypatch.setattr(replay, "PATIENCE", -1)


def test_a_result_without_axes_is_an_array_at_every_call():
    assert {type(af.Exp().forward(np.array(1.0))) for _ in range(3)} == {np.ndarray}


def test_a_column_that_only_exports_its_memory_is_read():
    class Column:  # as PyArrow's are
        __dlpack__ = None

        def __array__(self, dtype=None, copy=None):
            return np.zeros(3)

    np.testing.assert_array_equal(af.Exp().forward(Column()), np.ones(3))


def test_no_routine_is_given_unaligned_memory(monkeypatch):
    aligned, call = [], routine.Routine.__call__

    def noting(self, *inputs):
        aligned.extend(x.flags.aligned for x in inputs)
        return call(self, *inputs)

    monkeypatch.setattr(routine.Routine, "__call__", noting)
    for offset in [0, 0, 0, 1]:
        x = np.frombuffer(bytearray(25), np.float64, 3, offset)
        np.testing.assert_array_equal(af.Exp().forward(x), np.ones(3))
    assert set(aligned) == {True}


def test_an_llvmlite_that_is_too_old_is_not_used(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.43.0")
    assert not runpy.run_path(native.__file__)["AVAILABLE"]


def test_make_fx_sees_the_computation():
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    flow = perturbed(af.NSF(2, layers=1, backend="torch"))
    graph, x = make_fx(lambda x: flow.log_prob(x))(torch.ones(3, 2)), torch.zeros(3, 2)
    torch.testing.assert_close(graph(x), flow.log_prob(x))


def test_jax_settings_hold_however_often_a_call_is_made():
    pytest.importorskip("jax")
    script = """
import jax, arrayflows as af
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
x, mesh = jax.numpy.zeros(1), jax.make_mesh((2,), ("i",))
for setting in jax.disable_jit, lambda: jax.transfer_guard("disallow"):
    with setting():
        assert all(isinstance(af.Exp().forward(x), jax.Array) for _ in range(300))
with jax.set_mesh(mesh):
    assert af.Exp().forward(x) + 1 == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)
