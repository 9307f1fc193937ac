"""Native replays against NumPy itself: they must not differ by a bit."""

import gc
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import forget_programs, host, perturbed

import arrayflows as af
from arrayflows.autodiff.node import record
from arrayflows_numpy.native import joins, plan, replay, routine

pytest.importorskip("llvmlite")
NUMPY = af.get_backend("numpy")
xp = NUMPY.xp

# Each is a function of two matrices of one shape.
PLANNED = {
    "arithmetic": lambda a, b: (a + b) * 2 - 1 / (a * a + 1),
    "functions": lambda a, b: xp.tanh(a) + xp.exp(b) * xp.log1p(xp.abs(a)),
    "broadcasts": lambda a, b: a[:, None, :] * b[None, :3, :1] + a[0, 0],
    "selection": lambda a, b: xp.where((a > 0) & ~(b < a), a, -np.inf),
    "repeated operands": lambda a, b: xp.where(a[:, :1] > 0, b, xp.where(b > 0, 1, a)),
    "casts": lambda a, b: xp.astype(a, np.float64) + xp.astype(a > b, np.float32),
    "narrowing": lambda a, b: xp.astype(xp.where(a > 0, a > b, b > 0) * a, np.float32),
    "products": lambda a, b: (a @ b.mT) @ (a @ b[0]) + b[:, 0] @ a @ b[1],
    "sums": lambda a, b: (
        xp.sum(a + 1, axis=-2)
        + xp.sum(b, axis=0)
        + xp.sum(a * b)
        + xp.sum(a[:2], axis=(1,))[0]
    ),
    "joins": lambda a, b: xp.concat([a, xp.stack([b[0], a[1]]), xp.ones_like(b)]),
    "copies": lambda a, b: xp.reshape(a.mT, (-1,))[::-2] + xp.zeros_like(b)[0, 0],
    "rows": lambda a, b: NUMPY.permute(a, tuple(range(len(a)))[::-1]) - xp.tril(b, k=1),
    "an outer product": lambda a, b: a[:, :1] @ b[:1],
    "nothing": lambda a, b: a[:0] @ b.mT + xp.sum(a[:, :0], axis=(1,)),
}
DETOURS = {
    "a maximum": lambda a, b: xp.max(a + b, axis=0) * 2,
    "a scattered sum": lambda a, b: xp.sum((a * b)[:, ::2][::2]) + a,
    "an index": lambda a, b: (a + 1)[xp.argsort(b[:, 0])] + b,
    "a power": lambda a, b: xp.sum(a * a) ** 0.3 + (b + 0) ** 2,
    "a stack of products": lambda a, b: xp.stack([a, b]) @ (b + 1).mT,
    "several results": lambda a, b: xp.linalg.slogdet(a[:3, :3] + 1)[1] * b,
}
LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[::-1, ::2],
}


@pytest.fixture
def detours(monkeypatch):
    """The names of the calls that are left to Python."""
    names, detour = [], replay._detour
    monkeypatch.setattr(
        replay, "_detour", lambda *args: names.append(args[1].name) or detour(*args)
    )
    return names


@pytest.mark.parametrize("name", PLANNED | DETOURS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_routine_gives_what_numpy_does(detours, name, layout, dtype):
    function, rng = (PLANNED | DETOURS)[name], np.random.default_rng(0)
    for shape in [(3, 5), (70, 33)]:
        first, *others = [
            [LAYOUTS[layout](rng.standard_normal(shape, dtype)) for _ in "ab"]
            for _ in range(3)
        ]
        native = replay.native_replay(NUMPY.node, lambda *x: (function(*x),), first)
        for arrays in others:
            np.testing.assert_array_equal(
                *native(*arrays), function(*arrays), strict=True
            )
    assert bool(detours) == (name in DETOURS)


@pytest.mark.parametrize("build", [af.NSF, af.RealNVP, af.MAF])
def test_flows_turn_native_and_change_no_bit(monkeypatch, detours, build):
    flow = perturbed(build(5, 2, layers=2, hidden=(8, 8), activation="silu"), 0.3)
    x, context = np.split(np.random.default_rng(0).standard_normal((200, 7)), [5], 1)
    routines, make = [], replay.native_replay
    monkeypatch.setattr(
        replay,
        "native_replay",
        lambda *args: routines.append(make(*args)) or routines[-1],
    )

    def work(patience):
        forget_programs()
        monkeypatch.setattr(replay, "PATIENCE", patience)
        monkeypatch.setattr(replay, "PATIENCE_PER_CALL", 0)
        options = {"batch_size": 64, "epochs": 2, "progress": False}
        return af.parameters(af.fit(flow, x, context=context, **options)[0]), [
            (
                flow.log_prob(x + seed, context),
                flow.log_prob(x[seed], context[seed]),
                flow.sample_and_log_prob(70, context[seed], rng=seed),
            )
            for seed in range(4)
        ]

    expected = work(patience=1e9)
    assert not routines
    np.testing.assert_equal(work(patience=0), expected)
    assert len(routines) >= 5
    assert all(routines)
    assert not detours


def test_a_kernel_takes_any_number_of_parameters(monkeypatch):
    monkeypatch.setattr(replay, "PATIENCE", -1)
    chain, x = af.Chain([af.Shift(float(i)) for i in range(100)]), np.arange(5000.0)
    for _ in range(3):
        np.testing.assert_array_equal(chain.forward(x), x + 4950)


def test_a_copy_on_three_axes_is_planned_at_any_size(detours, monkeypatch):
    """A kernel relies on this for its operands, and has no way round."""
    monkeypatch.setattr(plan, "MOST_STEPS", 2)
    x = np.arange(120.0).reshape(4, 5, 6)
    native = replay.native_replay(NUMPY.node, lambda x: (xp.reshape(x.T, (-1,)),), [x])
    np.testing.assert_array_equal(*native(-x), -x.T.ravel())
    assert not detours


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
@pytest.mark.parametrize("shape", [(8, 128), (129, 8), (37, 51), (7, 200)])
def test_a_transposed_copy_has_every_entry(dtype, shape):
    def both_ways(a, b):
        return xp.reshape(a.mT, (-1,)), xp.concat([b[:1], b, b, a[::-1]])

    a = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    b = np.asfortranarray(a[:, ::-1])
    native = replay.native_replay(NUMPY.node, both_ways, [0 * a, 0 * b])
    for found, expected in zip(native(a, b), both_ways(a, b), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def joined_and_kept(a, b):
    part = a + b
    return xp.concat([a * b, part]), part


# Each with the number of copies that its concatenations can do without.
JOINS = {
    "new arrays": (lambda a, b: (xp.concat([a + 1, a @ b.mT @ b, a - b]) * 2,), 3),
    "inputs": (lambda a, b: (xp.concat([a, b, np.ones_like(a, shape=(1, 6))]),), 1),
    "constants": (lambda a, b: (xp.concat([a, np.ones((4, 6))]),), 0),
    "one part twice": (lambda a, b: (xp.stack([a + b] * 2),), 1),
    "a part used later": (lambda a, b: (xp.concat([c := a + b, b]) * c[0] + c[1],), 1),
    "a part that is a result": (joined_and_kept, 1),
    "a part of a part": (lambda a, b: (xp.concat([xp.concat([a + 1, b]), -a]),), 2),
    "half an array": (lambda a, b: (xp.concat([(a + b)[2:], (a - b)[::-1]]),), 0),
    "columns": (lambda a, b: (xp.concat([a + b, a - b], axis=1),), 0),
    "another type": (lambda a, b: (xp.concat([xp.astype(a, np.float32), b]),), 0),
    "a detour": (lambda a, b: (xp.concat([xp.sort(a), b + 1]),), 1),
}


@pytest.mark.parametrize("name", JOINS)
def test_parts_of_a_concatenation_are_made_in_place(monkeypatch, name):
    (function, spared), lengths = JOINS[name], []

    def counted(plan, outside):
        shorter = joins.without_joins(plan, outside)
        lengths.append(len(plan) - len(shorter))
        return shorter

    monkeypatch.setattr(joins, "LARGE", 1)
    monkeypatch.setattr(routine, "without_joins", counted)
    first, second = np.random.default_rng(0).standard_normal((2, 2, 4, 6))
    results = replay.native_replay(NUMPY.node, function, first)(*second)
    assert lengths == [spared]
    for found, expected in zip(results, function(*second), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert not np.shares_memory(results[0], results[1] if results[1:] else second)


def shifted_in_place(x):
    x = x.copy()
    x[1:] += x[:-1]
    return x


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(shifted_in_place, "f8"), (lambda x: x + 1, np.dtype("f4").newbyteorder())],
)
def test_zeros_hide_no_overlap_or_byte_order(function, dtype):
    native = replay.native_replay(
        NUMPY.node, lambda x: (record("own", function, (x,)),), [np.zeros(9, dtype)]
    )
    x = np.arange(9).astype(dtype)
    np.testing.assert_array_equal(*native(x), function(x))


def test_a_long_loop_is_shared_without_gaps_or_overlaps(monkeypatch):
    monkeypatch.setattr("arrayflows_numpy.native.plan.PART", 16)

    def function(a, b):
        (mixed,) = NUMPY.elementwise(
            lambda *x: (x[0] * x[1],), (a, b[0]), [False] * 2, ()
        )
        return xp.where(a > b, mixed, a[::-1]), xp.sum(mixed)

    first, second = np.random.default_rng(0).standard_normal((2, 2, 101))
    native = replay.native_replay(NUMPY.node, function, first)
    with NUMPY.alone(work=10**9):
        np.testing.assert_equal(native(*second), function(*second))


def test_results_share_no_memory_with_later_ones(backend, monkeypatch):
    monkeypatch.setattr(replay, "PATIENCE", -1)
    flow, x = perturbed(af.NSF(2, layers=1)), np.linspace(-1, 1, 12, dtype="f4")
    points = [backend.asarray(point) for point in x.reshape(6, 1, 2)]
    scores = [flow.log_prob(point) for point in points]
    np.testing.assert_allclose(
        np.concatenate([*map(host, scores)]), host(flow.log_prob(x.reshape(6, 2))), 1e-5
    )


def test_the_fields_of_packed_records_are_scored(monkeypatch):
    monkeypatch.setattr(replay, "PATIENCE", -1)
    records = np.zeros(40, [("flag", "u1"), ("x", "f4", 2)])
    records["x"] = np.random.default_rng(0).standard_normal((40, 2))
    flow = perturbed(af.NSF(2, layers=1))
    for rows in [3, 3, 3, 40, 40, 40]:
        x = records["x"][:rows]
        np.testing.assert_allclose(flow.log_prob(x), flow.log_prob(x.copy()), 1e-6)


def test_a_routine_keeps_none_of_the_arrays_that_it_was_made_from():
    x = np.ones((1000, 1000))
    tracemalloc.start()
    native = replay.native_replay(
        NUMPY.node, lambda x: (xp.max(x * 2, axis=0) + x[0],), [x + 1]
    )
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < x.nbytes / 2
    np.testing.assert_array_equal(*native(x), np.full(1000, 3.0))


def test_torch_weights_may_change_in_place_or_move():
    torch = pytest.importorskip("torch")
    shift = torch.nn.Parameter(torch.zeros(2))
    layer, x = af.Shift(shift), torch.ones(2)
    with torch.no_grad():
        for value in range(4):
            shift.fill_(value)
            assert layer.forward(x).tolist() == [1 + value] * 2
            shift.data = torch.full((2,), -5.0)
            assert layer.forward(x).tolist() == [-4, -4]


def test_processes_that_start_together_write_no_file(tmp_path):
    """So a read-only disk is no obstacle, and no kernel can be stale or another's."""
    script = """
import os, sys, numpy as np, arrayflows as af
def refuse(event, args):
    opening = event == "open" and args[0] != os.devnull
    writing = opening and args[2] & (os.O_WRONLY | os.O_RDWR)
    assert not (writing or event == "os.mkdir"), args
sys.addaudithook(refuse)
x = np.zeros((50_000, 2), "f4")
assert np.allclose(af.NSF(2).log_prob(x), -np.log(2 * np.pi))
assert "llvmlite" in sys.modules
"""
    environment = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-B", "-c", script]
    started = [subprocess.Popen(command, env=environment, cwd=tmp_path) for _ in "ab"]
    assert [process.wait() for process in started] == [0, 0]
    assert not any(tmp_path.iterdir())


def test_a_small_call_waits_for_no_compiler():
    script = """
import sys, numpy as np, arrayflows as af
flow = af.NSF(8)
flow.log_prob(flow.sample(100))
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("shared", [False, True], ids=["paired", "shared"])
def test_torch_gets_the_gradients_of_its_own_autograd(monkeypatch, shared):
    torch = pytest.importorskip("torch")
    backend, rng = af.get_backend("torch"), np.random.default_rng(0)
    flow = perturbed(af.NSF(3, 2, layers=2, hidden=(8,), dtype="float64"), 0.3)
    flow = flow.to(backend)
    x, context, factors = [
        torch.tensor(rng.standard_normal(shape), requires_grad=True)
        for shape in [(2, 5, 3), (2,) if shared else (2, 5, 2), (2, 5)]
    ]
    varied = [x, context, *[w.requires_grad_() for w in af.parameters(flow).values()]]

    def gradients():
        y, log_det = flow.bijection.forward_and_log_det(x, context)
        loss = (factors * flow.log_prob(x, context) + log_det).sum() + y[0].sum()
        loss = loss + flow.sample(4, context, rng=0).square().sum()
        first = torch.autograd.grad(loss, varied, retain_graph=True)
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        return *first, *torch.autograd.grad(slope.square().sum(), varied)

    assert (
        "Fused" in type(flow.log_prob(x[0], context.reshape(-1, 2)[0]).grad_fn).__name__
    )
    results = [gradients() for _ in range(3)]
    monkeypatch.setattr(backend, "stand_in", lambda: None)
    for result in results:
        torch.testing.assert_close(result, gradients(), rtol=1e-9, atol=1e-9)
