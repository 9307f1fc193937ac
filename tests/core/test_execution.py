"""Compiling, chunking and threading change no result."""

import gc
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af

RNG = np.random.default_rng(0)
X, CONTEXT = RNG.standard_normal((2, 9001, 3)).astype(np.float32)


def wide_flow():
    """Wide enough that X takes several chunks."""
    return perturbed(af.NSF(3, 3, layers=2, hidden=(200,), bins=2), 0.03)


@pytest.fixture
def two_threads(backend):
    """nox holds each test process to one."""
    threadpoolctl = pytest.importorskip("threadpoolctl")
    with threadpoolctl.threadpool_limits(2):
        yield threadpoolctl


def test_chunks_agree_with_single_rows(backend):
    flow, rows = wide_flow(), [0, 1023, 1024, 8191, 8192, 9000]
    whole = host(flow.log_prob(X, CONTEXT))
    np.testing.assert_allclose(
        whole[rows], host(flow.log_prob(X[rows], CONTEXT[rows])), rtol=1e-5
    )


@pytest.mark.parametrize("context", [CONTEXT, CONTEXT[0]], ids=["paired", "shared"])
def test_a_large_table_is_scored_and_drawn_in_blocks(backend, monkeypatch, context):
    flow = wide_flow()
    whole = host(flow.log_prob(X, context))
    for module in (af.execution, af.distributions.base):
        monkeypatch.setattr(module, "HOST_ENTRIES", 3 * 4096)
    np.testing.assert_allclose(
        host(flow.log_prob(X.astype(float), context)), whole, 1e-5
    )
    draws, density = map(host, flow.sample_and_log_prob(9001, CONTEXT[0], rng=0))
    assert len(np.unique(draws, axis=0)) == 9001
    np.testing.assert_allclose(host(flow.log_prob(draws, CONTEXT[0])), density, 1e-4)


def test_concurrent_callers_agree_and_restore_thread_limits(two_threads):
    threadpoolctl, flow = two_threads, wide_flow()
    pieces = zip(np.array_split(X, 9), np.array_split(CONTEXT, 9), strict=True)
    expected = np.concatenate([host(flow.log_prob(*piece)) for piece in pieces])
    np.testing.assert_allclose(host(flow.log_prob(X, CONTEXT)), expected, rtol=1e-5)
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: flow.log_prob(X, CONTEXT), range(8)):
            np.testing.assert_allclose(host(result), expected, rtol=1e-5)
    assert threadpoolctl.threadpool_info() == before


class Detour(af.ScalarBijection):
    """A user's layer that no record can follow."""

    def transform(self, x):
        return af.get_backend(x).asarray(2 * np.asarray(x))

    def log_derivative(self, x, y):
        return 0 * x + np.log(2)


class Branching(Detour):
    def transform(self, x):
        return 2 * x if x.sum() > 0 else x + x


class Listing(Detour):
    def transform(self, x):
        return x + x.tolist()[0]


class Exporting(Detour):
    def transform(self, x):
        return x + float(np.asarray(x)[0])


class Comparing(Detour):
    def transform(self, x):
        return x + 2 if np.allclose(x, 2) else 2 * x


class Selecting(Detour):
    def transform(self, x):
        return x + 2 if len(af.namespace(x).nonzero(x == 2)[0]) else 2 * x


class Insisting(Detour):
    def transform(self, x):
        assert type(x).__name__ in ("ndarray", "Tensor")
        return 2 * x


@pytest.mark.parametrize(
    "layer", [Detour, Branching, Listing, Exporting, Comparing, Selecting, Insisting]
)
def test_a_layer_that_reads_values_is_never_replayed(backend, layer):
    if backend.name == "jax":
        pytest.skip("JAX itself refuses such a layer under jit.")
    for value in (1.0, 2.0, -3.0, 4.0):
        x = backend.asarray(np.full(2, value))
        np.testing.assert_array_equal(host(layer().forward(x)), [2 * value] * 2)


class Formula(Detour):
    name: str

    def transform(self, x):
        return FORMULAS[self.name](x)


FORMULAS = {
    "a wider constant": lambda x: np.exp(x * np.log(2)),
    "a flag as a number": lambda x: x + x * (x > 0),
    "a number as a flag": lambda x: np.where(x, x, 1.0),
    "a varying fill": lambda x: np.full_like(x, x * 2),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_long_vector_gives_what_numpy_does(monkeypatch, name):
    monkeypatch.setattr("arrayflows_numpy.kernels.PATIENCE", 0)
    x = X[:, 0]
    np.testing.assert_allclose(Formula(name).forward(x), FORMULAS[name](x), rtol=1e-6)


class Typed(Detour):
    options: tuple

    def transform(self, x):
        return x + len(repr(self.options[0]))


def test_equal_values_of_different_types_share_no_program(backend):
    x = backend.asarray(np.zeros(2))
    for value in [1, 1.0, True] * 3:
        assert host(Typed((value,)).forward(x))[0] == len(repr(value))


def test_repeated_calls_and_fits_leave_nothing_behind(backend, monkeypatch):
    monkeypatch.setattr("arrayflows_numpy.native.replay.PATIENCE", -1)  # compile first
    calls, fits = (10_000, 200) if backend.name == "numpy" else (1000, 20)
    options = {"epochs": 2, "validation": 0, "progress": False}

    seeds = itertools.count()

    def objects_after(calls, fits):
        for seed in itertools.islice(seeds, fits):
            flow = af.NICE(3, layers=1, hidden=(2,), seed=seed)
            flow, _ = af.fit(flow, X[:16], seed=seed, **options)
        for seed in itertools.islice(seeds, calls // 2):
            flow.log_prob(flow.sample(4, rng=seed))
        gc.collect()
        return len(gc.get_objects())

    objects_after(600, 3)
    before = objects_after(600, 20)  # a second round still adds some objects, once
    assert objects_after(calls, fits) - before < fits


def test_a_function_conditioner_never_sees_stale_state(backend):
    state = {}
    coupling = af.Coupling([True, False], lambda kept: af.Shift(kept * state["slope"]))
    for state["slope"] in (1.0, 2.0, 3.0, 4.0):
        assert (
            host(coupling.forward(backend.asarray(np.ones(2))))[1] == 1 + state["slope"]
        )


def test_jax_compiles_nothing_for_a_new_seed_context_or_batch_size(caplog):
    jax = pytest.importorskip("jax")

    def work(seed, rows):
        flow = af.NICE(3, 3, layers=1, hidden=(4,), seed=seed, backend="jax")
        flow.log_prob(X[:rows], CONTEXT[seed : seed + rows])
        flow.log_prob(X[:rows], CONTEXT[seed])
        flow.sample(rows, CONTEXT[seed], rng=seed)

    work(0, 40)
    with jax.log_compiles():
        for rows in range(33, 42):
            work(rows, rows)
    assert [r.message for r in caplog.records if "Compiling" in r.message] == []


def test_jax_may_be_first_used_inside_a_jit():
    pytest.importorskip("jax")
    script = """
import jax, arrayflows as af
draw = lambda seed: af.Normal().to("jax").sample(2, rng=seed)
assert abs(jax.jit(draw)(3) - draw(3)).max() < 1e-6
assert not af.get_backend("jax").is_traced([])
"""
    subprocess.run([sys.executable, "-c", script], check=True)
