"""One flow in many threads and processes, and what importing the library costs."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af

# Enough rows that a call is cut into chunks, which threads then share.
X = np.random.default_rng(0).standard_normal((9000, 2), np.float32)


def small_flow():
    return perturbed(af.NSF(2, layers=1, hidden=(128,), bins=2))


def work(flow):
    results = flow.log_prob(X), flow.log_prob(X[:4]), flow.sample(4, rng=0)
    return np.concatenate([host(x).ravel() for x in results])


def test_threads_that_start_together_get_the_same_results(backend):
    flow, start = small_flow(), threading.Barrier(4)

    def repeat(_):
        start.wait()  # so that they race to record and to compile
        return [work(flow) for _ in range(3)]

    with ThreadPoolExecutor(4) as pool:
        results = np.concatenate(list(pool.map(repeat, range(4))))
    np.testing.assert_allclose(results, np.tile(work(flow), (12, 1)), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_gets_the_same_results(backend, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"This system cannot {method}.")
    flow = small_flow()
    expected = work(flow)  # which starts the threads that a fork leaves behind
    if (backend.name, method) == ("jax", "fork"):
        flow = flow.to("numpy")  # JAX itself does not survive a fork
        expected = work(flow)
    with multiprocessing.get_context(method).Pool(1) as pool:
        actual = pool.apply_async(work, [flow]).get(timeout=120)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


PROBE = """
import os, random, sys, threading, warnings
import numpy as np

def state():
    own = [dict(os.environ), random.getstate(), np.random.get_state()[1].tolist()]
    return [*own, np.geterr(), np.get_printoptions(), threading.active_count(), {extra}]

{setup}
before, filters = state(), list(warnings.filters)
import arrayflows as af
assert warnings.filters == filters
{use}
assert state() == before
"""


def probe(setup="", use="", extra=""):
    script = PROBE.format(setup=setup, use=use, extra=extra)
    return subprocess.run([sys.executable, "-c", script]).returncode


def test_importing_loads_no_framework_and_changes_nothing():
    heavy = {
        "torch",
        "jax",
        "cupy",
        "llvmlite",
        "scipy",
        "sklearn",
        "matplotlib",
        "pandas",
    }
    assert not probe(
        use=f"af.interop.to_config(af.NSF(2))\nassert not {heavy} & {{*sys.modules}}"
    )


SETTINGS = {
    "numpy": ("", ""),
    "torch": (
        "import torch; D = torch.distributions",
        "torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), "
        "torch.get_float32_matmul_precision(), torch.get_rng_state().tolist(), "
        "[dict(vars(c)) for c in (torch.Tensor, torch.nn.Module, D.Distribution, "
        "D.Transform)]",
    ),
    "jax": ("import jax; jax.numpy.ones(1)", "dict(jax.config.values)"),
}


def test_loading_a_backend_and_its_adapter_changes_no_setting(backend):
    if backend.name not in SETTINGS:
        pytest.skip("Its settings are not listed.")
    setup, extra = SETTINGS[backend.name]
    adapter = "" if backend.name == "numpy" else f"af.interop.{backend.name}"
    use = f"af.NSF(2, layers=1, backend={backend.name!r})\n{adapter}"
    assert not probe(setup, use, extra)


def test_overlapping_recordings_leave_torch_compile_on():
    torch = pytest.importorskip("torch")
    from arrayflows_torch.replay import record_dispatch

    first_in, second_in = threading.Event(), threading.Event()

    def record(entered, wait):
        def function(x):
            entered.set()
            wait(30)
            return (x + 1,)

        return record_dispatch(function, [torch.ones(1)])

    with ThreadPoolExecutor(1) as pool:  # the first to start is the first to end
        first = pool.submit(record, first_in, second_in.wait)
        first_in.wait(30)
        replay = record(second_in, first.result)
    assert replay(torch.zeros(1))[0] == 1
    assert not torch.utils._python_dispatch.is_in_torch_dispatch_mode()
