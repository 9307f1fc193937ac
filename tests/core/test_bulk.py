"""The dense loop of large calls and training steps, against plain arithmetic."""

import itertools
from functools import cache

import numpy as np
import pytest
from helpers import forget_programs, host, perturbed

import arrayflows as af
from arrayflows import ops
from arrayflows_numpy import bulk

pytest.importorskip("llvmlite")
from arrayflows_numpy.native import product, replay

NUMPY = af.get_backend("numpy")
if not product.suits(np.ones((1, 1)), np.ones((1, 64)), np.ones(1)):
    pytest.skip("This processor leaves products to BLAS.", allow_module_level=True)

LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2][::-1],
}


def whole_numbers(rng, dtype, *shapes):
    """Their sums of products are exact, in whatever order they are taken."""
    return [rng.integers(-9, 10, shape).astype(dtype) for shape in shapes]


@pytest.fixture(params=[(6, 32), (8, 64)], ids=["AVX2", "AVX-512"])
def tile(request, monkeypatch):
    """Any processor runs either size of tile, if more slowly."""
    for name, size in zip(("HEIGHT", "VECTOR"), request.param, strict=True):
        monkeypatch.setattr(product, name, size)
    for module, name in (product, "_loop"), (bulk, "_layer"):
        monkeypatch.setattr(module, name, cache(getattr(module, name).__wrapped__))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_loop_is_exact_at_every_edge(tile, dtype):
    rng = np.random.default_rng(0)
    lengths = [16, 17, 32, 33, 48, 49, 95, 273]
    sizes = itertools.product([1, 4, 6, 9, 23], [1, 5, 300], lengths, LAYOUTS)
    for outputs, inputs, length, layout in sizes:
        shapes = (outputs, inputs), (inputs, length), (outputs,)
        weight, columns, bias = map(LAYOUTS[layout], whole_numbers(rng, dtype, *shapes))
        expected = weight @ columns + bias[:, None]
        with bulk.running(True):
            plain = bulk.dense(weight, columns, bias, None)
            rectified = bulk.dense(weight, columns, bias, ops.relu)
        np.testing.assert_array_equal(plain, expected, strict=True)
        np.testing.assert_array_equal(rectified, np.maximum(expected, 0), strict=True)


def test_nan_and_infinity_come_through_relu():
    columns = np.resize([np.nan, np.inf, -np.inf, -1.0], (1, 32))
    with bulk.running(True):
        units = bulk.dense(np.ones((1, 1)), columns, np.zeros(1), ops.relu)
    np.testing.assert_array_equal(units, np.resize([np.nan, np.inf, 0, 0], (1, 32)))


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (5, 64), (3,)],
        [(3, 4), (4, 64), (2,)],
        [(3, 4), (4, 64), (3, 1)],
        [(3, 0), (0, 64), (3,)],
        [(3, 4), (4, 3), (3,)],
    ],
)
def test_shapes_that_the_loop_would_overrun_are_left_to_numpy(shapes):
    with bulk.running(True):
        assert bulk.dense(*map(np.ones, shapes), None) is None


@pytest.mark.parametrize("outputs", [7, bulk.TALL + 1])
@pytest.mark.parametrize("inputs", [3, 37, 300])
def test_gradients_pass_through_the_active_units_alone(tile, outputs, inputs):
    shapes = (outputs, inputs), (inputs, 41), (outputs,), (outputs, 41)
    *arrays, seed = whole_numbers(np.random.default_rng(0), np.float64, *shapes)
    weight, columns, bias = arrays
    with bulk.running(True):
        _, gradients = NUMPY.value_and_grad(
            lambda x: NUMPY.xp.sum(seed * bulk.dense(*x, ops.relu)), arrays
        )
    g = seed * (weight @ columns + bias[:, None] > 0)
    expected = g @ columns.T, weight.T @ g, g.sum(axis=1)
    for found, wanted in zip(gradients, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("kind", [af.RealNVP, af.NSF, af.MAF])
def test_a_large_call_gives_what_small_ones_do(backend, monkeypatch, kind):
    flow = perturbed(kind(5, 2, layers=2, dtype="float64"))
    x, context = np.split(np.random.default_rng(0).normal(size=(5001, 7)), [5], axis=1)
    used, layer = [], bulk._layer
    monkeypatch.setattr(bulk, "_layer", lambda flag: used.append(flag) or layer(flag))
    forget_programs()
    pairs = zip(np.array_split(x, 12), np.array_split(context, 12), strict=True)
    small = np.concatenate([host(flow.log_prob(*pair)) for pair in pairs])
    assert not used
    np.testing.assert_allclose(host(flow.log_prob(x, context)), small, rtol=1e-11)
    assert used or not backend.stand_in()


def test_neither_warmth_nor_other_calls_change_a_bit(monkeypatch):
    flow = perturbed(af.RealNVP(8, backend="numpy"))
    x = np.random.default_rng(0).standard_normal((8192, 8), np.float32)

    def results():
        fitted, _ = af.fit(flow, x[:1024], epochs=2, batch_size=256, progress=False)
        return flow.log_prob(x[:1040]), flow.log_prob(x), fitted.log_prob(x[:3])

    forget_programs()
    monkeypatch.setattr(replay, "PATIENCE", 1e9)
    cold = results()
    forget_programs()
    monkeypatch.setattr(replay, "PATIENCE", -1e9)
    flow.log_prob(x)
    for warm, expected in zip(results(), cold, strict=True):
        np.testing.assert_array_equal(warm, expected)


def test_torch_can_view_the_result_of_a_call_under_autograd():
    torch = pytest.importorskip("torch")
    x = torch.ones(8000, 8, requires_grad=True)
    y = af.Affine(torch.ones(8), torch.ones(8)).forward(x)
    assert y.view(-1).tolist() == [2.0] * x.numel()


def test_a_public_call_inside_a_layer_changes_no_bit_as_it_warms():
    class Around(af.Bijection):
        inner: af.Bijection
        event_ndims = 1

        def pull(self, y, context):
            return self.inner.inverse_and_log_det(y)

    around = Around(perturbed(af.RealNVP(8, backend="numpy")).bijection)
    x = np.random.default_rng(0).standard_normal((8192, 8), np.float32)
    np.testing.assert_array_equal(around.inverse(x), around.inverse(x))
