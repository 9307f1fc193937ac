"""What only a GPU can show. These skip without one. See also the conformance suite."""

import gc
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af
from arrayflows.backend.group import Group
from arrayflows.fusion.cuda import graphs as policy
from arrayflows.fusion.cuda import rows
from arrayflows.training.fit import negative_log_likelihood
from arrayflows.training.step import Stepper

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ALL, EAGER = ["cupy", "torch", "jax"], ["cupy", "torch"]
X = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
CALLS = policy.PATIENCE + 3


def gpu(name):
    try:
        backend = af.get_backend(name)
    except ImportError as error:
        pytest.skip(str(error))
    if "cuda:0" not in backend.devices():
        pytest.skip(f"{name} finds no GPU")
    return backend


def new_flow(seed=0, **options):
    return perturbed(af.NSF(5, layers=3, hidden=(24, 24), **options), seed=seed)


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(host(actual), expected, rtol=tolerance, atol=tolerance)


@pytest.fixture
def graphs(name, monkeypatch):
    """The graphs of the first GPU, starting with none, and serving every program."""
    monkeypatch.setattr(rows, "MAX_ROWS", 0)
    if gpu(name).name == "torch":
        from arrayflows_torch.cuda import graphs as of_device
    else:
        from arrayflows_cupy.backend import _graphs as of_device
    of_device(0).versions.clear()
    return of_device(0)


def captured(graphs):
    return sum(bool(version.graph) for version in graphs.versions.values())


def new_stream(name):
    if name == "cupy":
        return gpu(name).native.cuda.Stream(non_blocking=True)
    import torch

    return torch.cuda.stream(torch.cuda.Stream())


@contextmanager
def never_waiting(name):
    with warnings.catch_warnings(action="ignore"):  # both checks call themselves rough
        if name == "cupy":
            import cupyx

            with cupyx.allow_synchronize(False):
                yield
        elif name == "jax":
            import jax

            with jax.transfer_guard_device_to_host("disallow_explicit"):
                yield
        else:
            import torch

            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", ALL)
def test_constructors_to_and_load_take_cuda(name, tmp_path):
    backend, flow = gpu(name), af.NSF(5, layers=2)
    af.save(flow.to(name, device="cuda"), tmp_path / "flow")
    for moved in (
        af.NSF(5, layers=2, backend=name, device="cuda"),
        flow.to(name, device="cuda"),
        af.load(tmp_path / "flow", backend=name, device="cuda"),
    ):
        for x in (moved.log_prob(X), moved.sample(3, rng=0)):
            assert backend.device_of(x) == "cuda:0"
        close(moved.log_prob(X), flow.log_prob(X))
    with pytest.raises(ValueError, match=r"no device 'cuda:99'.*cuda:0"):
        flow.to(name, device="cuda:99")


@pytest.mark.parametrize(
    ("name", "other"), [(a, b) for a in ALL for b in ALL if a != b]
)
def test_moves_stay_on_the_gpu_and_share_nothing(name, other, monkeypatch):
    source, target = gpu(name), gpu(other)
    x = source.asarray(X, "cuda:0")
    view = x.T[1:] if name == "torch" else x.T[:0:-1]
    expected, shift = host(view).copy(), af.Shift(view)
    with monkeypatch.context() as patch:
        patch.setattr(source, "to_numpy", None)
        moved = shift.to(other).shift
    assert target.device_of(moved) == "cuda:0"
    if name != "jax":
        view *= 0
    np.testing.assert_array_equal(host(moved), expected)
    if name == "jax":
        moved *= 0
        np.testing.assert_array_equal(host(view), expected)


@pytest.mark.parametrize(
    ("name", "other"), [("cupy", "torch"), ("torch", "cupy"), ("torch", "jax")]
)
def test_a_move_waits_for_work_on_a_side_stream(name, other):
    source, _ = gpu(name), gpu(other)
    with new_stream(name):
        x = source.asarray(np.zeros(2**24, np.float32), "cuda:0")
        shift = af.Shift(x)
        for _ in range(300):
            x += 1
        moved = shift.to(other).shift
        assert np.array_equal(host(moved), host(shift.shift))


@pytest.mark.parametrize("name", EAGER)
@pytest.mark.parametrize("linear", [False, True])
def test_graphs_follow_inputs_and_weights(name, graphs, linear):
    reference = new_flow(linear=linear)
    flow = reference.to(name, device="cuda")
    results = [flow.log_prob(X + i) for i in range(CALLS)]
    draws = [flow.sample(40, rng=i % 2) for i in range(2 * CALLS)]
    assert captured(graphs) == 2
    for i, result in enumerate(results):
        close(result, reference.log_prob(X + i))
    close(draws[-1], host(draws[1]))
    assert not np.allclose(host(draws[-1]), host(draws[-2]))
    for weight in af.parameters(flow).values():
        weight *= 0.5
    close(flow.log_prob(X), flow.to("numpy").log_prob(X))


@pytest.mark.parametrize("name", EAGER)
def test_a_small_batch_is_one_launch_that_follows_the_weights(name, monkeypatch):
    gpu(name)
    monkeypatch.setattr(policy.Graphs, "run", None)
    flow = new_flow().to(name, device="cuda")
    for count in (1, 7, 300):
        close(flow.log_prob(X[:count]), flow.to("numpy").log_prob(X[:count]))
        x, density = flow.sample_and_log_prob(count, rng=0)
        close(density, flow.to("numpy").log_prob(host(x)), 1e-3)
        for weight in af.parameters(flow).values():
            weight *= 0.5


@pytest.mark.parametrize("name", EAGER)
def test_a_large_batch_matches_numpy(name):
    gpu(name)
    reference, x = new_flow(activation="silu"), np.tile(X, (250, 1))[1:]
    flow = reference.to(name, device="cuda")
    close(flow.log_prob(x), reference.log_prob(x))
    gradients, expected = [
        af.value_and_grad(lambda f: f.log_prob(x).mean())(each)[1]
        for each in (flow, reference)
    ]
    for path, gradient in gradients.items():
        close(gradient, expected[path], 1e-3)


@pytest.mark.parametrize("name", EAGER)
def test_graphs_serve_threads_and_streams_at_once(name, graphs):
    reference = new_flow()
    flow = reference.to(name, device="cuda")

    def work(i):
        with new_stream(name):
            x = gpu(name).asarray(X[: 100 + i % 3] + i, "cuda:0")
            results = [(flow.log_prob(x), flow.sample(9)) for _ in range(30)]
            return [host(result) for result, _ in results]

    with ThreadPoolExecutor(6) as pool:
        for i, results in enumerate(pool.map(work, range(6))):
            close(
                np.stack(results),
                np.tile(reference.log_prob(X[: 100 + i % 3] + i), (30, 1)),
            )
    assert captured(graphs) == 4


@pytest.mark.parametrize("name", EAGER)
def test_graphs_give_their_memory_back(name, graphs, monkeypatch):
    monkeypatch.setattr(policy, "MAX_POOL_BYTES", 0)
    reference = new_flow()
    flow = reference.to(name, device="cuda")
    for _ in range(CALLS):
        close(flow.log_prob(X), reference.log_prob(X))
    gc.collect()
    assert captured(graphs) == graphs.pool_bytes() == 0


@pytest.mark.parametrize("name", ["cupy"])
def test_a_pool_that_runs_short_keeps_what_graphs_use(name, graphs):
    reference = new_flow()
    flow = reference.to(name, device="cuda")
    for _ in range(CALLS):
        flow.log_prob(X)
    size = graphs.pool_bytes()
    graphs.pool.free_all_blocks()  # as CuPy does when an allocation fails
    close(flow.log_prob(X), reference.log_prob(X))
    assert graphs.pool_bytes() == size > 0


@pytest.mark.parametrize("name", ["torch"])
def test_graphs_serve_sliding_windows(name, graphs):
    reference = new_flow()
    flow = reference.to(name, device="cuda")
    windows = gpu(name).asarray(X[:, 0], "cuda:0").unfold(0, 5, 1)
    for _ in range(CALLS):
        close(flow.log_prob(windows), reference.log_prob(host(windows)))
    assert captured(graphs) == 1


@pytest.mark.parametrize("name", EAGER)
def test_programs_that_cannot_be_captured_still_run(name, graphs):
    backend = gpu(name)
    matrix = np.eye(5, dtype=np.float32) + X[:5] / 9

    def reads_values(fixed, x):
        return (x * float(x[0, 0]),)

    def calls_a_solver(fixed, x):
        return (backend.xp.linalg.inv(x),)

    for program, oracle in (
        (reads_values, lambda x: x * x[0, 0]),
        (calls_a_solver, np.linalg.inv),
    ):
        compiled = backend.compile(program)
        for i in range(1, CALLS):
            (result,) = compiled((), backend.asarray(matrix * i, "cuda:0"))
            close(result, oracle(matrix * i))
    # Whether a solver can be captured depends on the framework. Later captures work.
    flow, before = new_flow().to(name, device="cuda"), captured(graphs)
    assert all(np.isfinite(host(flow.sample(3))).all() for _ in range(CALLS))
    assert captured(graphs) == before + 1


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("options", [{}, {"linear": True, "activation": "silu"}])
def test_steps_never_wait_and_match_numpy(name, options):
    def steps(backend, device, watch):
        flow = new_flow(**options).to(backend, device=device, dtype="float64")
        stepper = Stepper(flow, negative_log_likelihood, 1.0, Group(backend))
        x = backend.asarray(X.astype(float), device)
        weights = backend.asarray(np.full(len(X), 1 / len(X)), device)
        state = stepper.step(stepper.start(), 1e-3, x, None, weights)
        with watch:
            for _ in range(CALLS):
                state = stepper.step(state, 1e-3, x, None, weights)
        return host(state.weights)

    expected = steps(af.get_backend("numpy"), "cpu", np.errstate())
    close(steps(gpu(name), "cuda:0", never_waiting(name)), expected, 1e-7)


@pytest.mark.parametrize("name", EAGER)
def test_a_fit_learns_through_graphs(name, graphs):
    x = np.random.default_rng(0).normal(3, 0.5, size=(4000, 2)).astype(np.float32)
    data = gpu(name).asarray(x, "cuda:0")
    flow, _ = af.fit(
        af.NSF(2, layers=2),
        data,
        epochs=30,
        batch_size=256,
        learning_rate=0.01,
        progress=False,
    )
    assert captured(graphs) == 2  # the step, and the held-out loss
    entropy = 2 * np.log(0.5 * np.sqrt(2 * np.pi * np.e))
    assert abs(host(flow.log_prob(data)).mean() + entropy) < 0.1


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("features", [64, 512])
def test_linear_layers_ignore_tf32(name, features):
    gpu(name)
    if name == "torch":
        import torch

        torch.set_float32_matmul_precision("high")
    layer = perturbed(af.LULinear(features), 0.3 / features**0.5)
    x = np.random.default_rng(0).normal(size=(4096, features)).astype(np.float32)
    try:
        moved = layer.to(name, device="cuda", dtype="float32")
        close(moved.forward(x), layer.forward(x.astype(float)), 2e-5)
        close(moved.inverse(x), layer.inverse(x.astype(float)), 2e-5)
    finally:
        if name == "torch":
            torch.set_float32_matmul_precision("highest")


def test_cupy_takes_its_own_generators_and_functions():
    cupy = gpu("cupy").native
    normal = af.Normal(cupy.zeros(2), 1.0)
    uniform = af.Uniform(cupy.zeros(2), 1.0)
    for make in (cupy.random.default_rng, cupy.random.RandomState):
        first, again = [host(normal.sample(5000, rng=make(0))) for _ in range(2)]
        assert np.array_equal(first, again)
        assert abs(first.std() - 1) < 0.05
        assert abs(host(uniform.sample(5000, rng=make(0))).mean() - 0.5) < 0.02
    _, gradients = af.value_and_grad(lambda d: cupy.exp(d.loc).sum())(normal)
    close(gradients["loc"], np.ones(2))


def test_torch_trains_in_its_own_loop_and_graphs():
    gpu("torch")
    import torch

    reference = new_flow()
    flow, x = reference.to("torch", device="cuda"), torch.tensor(X, device="cuda")
    with torch.inference_mode():
        for _ in range(CALLS):
            flow.log_prob(x)
    close(flow.log_prob(x), reference.log_prob(X))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = flow.log_prob(x)
    x += 1
    graph.replay()
    close(result, reference.log_prob(X + 1))

    weights = {k: v.requires_grad_() for k, v in af.parameters(flow).items()}
    flow.log_prob(x).mean().backward()
    _, expected = af.value_and_grad(lambda f: f.log_prob(X + 1).mean())(reference)
    for path, weight in weights.items():
        close(weight.grad, expected[path], 1e-3)
    with torch.autocast("cuda"):
        assert flow.log_prob(x).dtype == torch.float32
