"""The CUDA C, compiled by NVRTC and run on the host, against NumPy and SciPy."""

import tempfile
from functools import cache, partial

import numpy as np
import pytest
from helpers import perturbed
from scipy import linalg, stats

import arrayflows as af
from arrayflows.autodiff.node import record
from arrayflows.backend import Backend
from arrayflows.fusion.cuda import product, rows
from arrayflows.fusion.cuda.dense import fuse_dense
from arrayflows.fusion.cuda.elementwise import EXPRESSIONS, Elementwise
from arrayflows.fusion.cuda.steps import FORMULAS
from arrayflows.fusion.trace import OPERATIONS, fuse
from arrayflows.structure import flatten
from arrayflows_cupy import kernels

NUMPY = af.get_backend("numpy")
TOLERANCES = {"float32": 1e-4, "float64": 1e-11}
launcher = cache(partial)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def close(actual, expected):
    tolerance = TOLERANCES[actual.dtype.name]
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture
def through_kernels(emulator, monkeypatch):
    """Call a function with NumPy as a GPU backend, and then with no kernels at all."""

    def elementwise(function, operands, stacked, options):
        fused = fuse(
            launcher(Elementwise, emulator), function, operands, stacked, options
        )
        return record("fused", fused, tuple(operands))

    def dense(weight, columns, bias, activation=None):
        def matmul(a, b):
            return product.Product(emulator)(a, b)[0]

        operands = weight, columns, bias
        fused = fuse_dense(
            launcher(product.Product, emulator), matmul, operands, activation
        )
        return record("fused", fused, operands)[0]

    def both(function):
        before = emulator.launches
        monkeypatch.setattr(NUMPY, "is_traced", lambda arrays: True)
        monkeypatch.setattr(NUMPY, "elementwise", elementwise)
        monkeypatch.setattr(NUMPY, "dense", dense)
        actual = function()
        assert emulator.launches > before
        for name in ("elementwise", "dense"):
            monkeypatch.setattr(NUMPY, name, partial(getattr(Backend, name), NUMPY))
        return actual, function()

    return both


def test_every_fused_operation_has_an_expression():
    assert set(EXPRESSIONS) == OPERATIONS


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("direction", ["forward_and_log_det", "inverse_and_log_det"])
def test_spline_values_and_gradients(through_kernels, direction, dtype):
    spline = af.RationalQuadraticSpline(normal(3, 13, dtype=dtype), -2.0, 2.0)
    x = 2 * normal(100, 3, dtype=dtype)

    def values():
        def loss(spline):
            y, log_det = getattr(spline, direction)(x)
            return (y * x).mean() + log_det.mean()

        gradient = af.value_and_grad(loss)(spline)[1]["params"]
        return *getattr(spline, direction)(x), gradient

    for actual, expected in zip(*through_kernels(values), strict=True):
        close(actual, expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("direction", ["forward_and_log_det", "inverse_and_log_det"])
def test_affine_values_and_gradients(through_kernels, direction, dtype):
    raw_scale = np.array([-50, -1, 0, 1e-6, 3, 1e30], dtype)  # tanh saturates
    affine = af.BoundedAffine(normal(6, dtype=dtype), raw_scale, np.array(2, dtype))
    x = normal(50, 6, dtype=dtype)

    def values():
        def loss(affine):
            y, log_det = getattr(affine, direction)(x)
            return (y * x).mean() + log_det.mean()

        gradients = af.value_and_grad(loss)(affine)[1]
        return *getattr(affine, direction)(x), *gradients.values()

    for actual, expected in zip(*through_kernels(values), strict=True):
        close(actual, expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_tanh_and_expm1_keep_their_relative_precision(through_kernels, dtype):
    x = np.array([-np.inf, -30, -1e-20, 0, 1e-5, 0.5, 80, np.inf, np.nan], dtype)

    def both(x):
        return af.namespace(x).tanh(x), af.namespace(x).expm1(x)

    results = through_kernels(lambda: NUMPY.elementwise(both, (x,), (False,), ()))
    np.testing.assert_allclose(*results, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_adam_first_moves_each_weight_by_the_rate(through_kernels, dtype):
    weights, gradient = normal(2, 300, dtype=dtype)
    zeros, count, rate = 0 * weights, np.array(1, dtype), np.array(0.5, dtype)
    actual, _ = through_kernels(
        lambda: NUMPY.adam(weights, 4 * gradient, zeros, zeros, count, rate, rate / 2)
    )
    close(actual[0], weights - rate * gradient / (abs(gradient) + 1e-8))
    close(actual[1] * 10, gradient)
    close(actual[2] * 1000, gradient**2)


def test_any_layout_and_any_value(through_kernels):
    odd = np.array([np.nan, np.inf, -np.inf, -2, 2, 1e30], np.float32)
    cases = [
        (normal(7, 5).T, normal(13, 7, 5).T),
        (normal(9, 10)[::-2, ::2], normal(5, 26)[:, ::-2]),
        (normal(2, 3, 4), normal(2, 1, 1, 13)),
        (normal(), normal(13)),
        (normal(0, 3), normal(3, 13)),
        (odd, normal(13)),
    ]

    def values():
        splines = [af.RationalQuadraticSpline(p, -2.0, 2.0) for _, p in cases]
        return [s.forward(x) for s, (x, _) in zip(splines, cases, strict=True)]

    for actual, expected in zip(*through_kernels(values), strict=True):
        close(actual, expected)


@pytest.mark.parametrize(
    ("activation", "dtype"), [("relu", "float32"), ("silu", "float64")]
)
def test_dense_values_and_gradients(through_kernels, activation, dtype):
    network = af.MLP(3, 5, (18, 7), activation=activation).to(dtype=dtype)
    x = normal(37, 3, dtype=dtype)

    def values():
        value, gradients = af.value_and_grad(lambda f: (f(x) ** 2).sum())(network)
        return value, *gradients.values()

    for actual, expected in zip(*through_kernels(values), strict=True):
        close(actual, expected)


def test_torch_differentiates_and_records_the_kernels(emulator, monkeypatch):
    import torch

    from arrayflows_torch import cuda, kernels
    from arrayflows_torch.replay import record_dispatch

    monkeypatch.setattr(cuda.RUNTIME, "launch", emulator.launch)
    monkeypatch.setattr(kernels, "cuda", cuda, raising=False)
    monkeypatch.setattr(kernels, "have_cuda_kernels", lambda arrays: True)
    monkeypatch.setattr(af.get_backend("torch"), "stand_in", lambda: None)
    network, before = af.MLP(3, 13, (18, 7)), emulator.launches

    def gradients(network, x):
        def loss(network):
            spline = af.RationalQuadraticSpline(network(x), -2.0, 2.0)
            return spline.forward_log_det(x[:, 0]).sum()

        return tuple(af.value_and_grad(loss)(network)[1].values())

    leaves, structure = flatten(network.to("torch"))
    x = normal(37, 3)
    replay = record_dispatch(
        lambda x, *leaves: gradients(structure.build(leaves), x),
        (torch.tensor(x + 1), *leaves),
    )
    pairs = zip(replay(torch.tensor(x), *leaves), gradients(network, x), strict=True)
    for actual, expected in pairs:
        close(actual.numpy(), expected)
    assert emulator.launches > before


@pytest.mark.parametrize(
    ("height", "width", "dtype", "tile"),
    [
        (128, 150, "float32", (16, 8, 8)),
        (100, 150, "float32", (16, 7, 8)),
        (170, 70, "float32", (16, 6, 8)),
        (70, 150, "float32", (16, 5, 8)),
        (50, 70, "float32", (16, 4, 4)),
        (30, 50, "float32", (8, 4, 4)),
        (50, 70, "float64", (16, 4, 4)),
    ],
)
def test_every_tile_of_a_product(emulator, monkeypatch, height, width, dtype, tile):
    monkeypatch.setattr(product, "ENOUGH_BLOCKS", 2)
    assert product.choose_tile(height, width, dtype)[:3] == tile
    a, b = normal(height, 75, dtype=dtype), normal(75, width, dtype=dtype)
    turned = height % 4 == 2
    given = (np.asfortranarray(a), np.asfortranarray(b)) if turned else (a, b)
    close(product.Product(emulator)(*given)[0], a.astype(float) @ b)


def test_products_of_odd_operands(emulator):
    multiply = product.Product(emulator)
    a, b = normal(10, 600)[::2, ::-2], np.broadcast_to(normal(300, 2)[:, :1], (300, 9))
    close(multiply(a, b)[0], a @ b)
    close(multiply(a[:, :0], b[:0])[0], np.zeros((5, 9)))
    with pytest.raises(ValueError, match=r"\(5, 300\) and \(2, 9\)"):
        multiply(a, b[:2])


@pytest.fixture
def one_launch(emulator, monkeypatch):
    """Evaluate `function(module)` with each program as one kernel, or else as None."""

    def evaluate(function, module):
        with monkeypatch.context() as patch:
            patch.setattr(NUMPY, "stand_in", lambda: None)  # as on a GPU
            patch.setattr(NUMPY, "map_rows", map_rows)
            patch.setattr("arrayflows.execution._compiled", compiled)
            patch.setattr(NUMPY, "compile", lambda f: rows.Compiled(f, None))
            return function(module)

    def map_rows(program, fixed, inputs, width):
        return rows.in_one_launch(emulator, program, fixed, inputs) or (None,)

    compiled = af.execution._compiled.__wrapped__
    return evaluate


X = np.concatenate([2 * normal(9, 5), [[np.nan, 0, 0, 0, 0], [0, np.inf, 0, 0, 0]]])


@pytest.mark.parametrize(
    ("flow", "context"),
    [
        (partial(af.NSF, 5, 2, layers=3, hidden=(70, 20), bins=3), normal(11, 2)),
        (
            partial(
                af.RealNVP,
                5,
                2,
                layers=2,
                hidden=(4,),
                activation="tanh",
                dtype="float64",
            ),
            normal(2),
        ),
    ],
)
def test_a_flow_in_one_launch(one_launch, flow, context):
    flow = perturbed(flow())
    for call in (
        lambda flow: (flow.log_prob(np.asfortranarray(X), context),),
        lambda flow: flow.sample_and_log_prob(3, context, rng=0),
    ):
        for actual, expected in zip(one_launch(call, flow), call(flow), strict=True):
            close(actual, expected)


def test_every_formula_of_a_step(emulator):
    names = sorted(set(FORMULAS) - {"where"})
    x, y = normal(6, 3, dtype="float64") / 4, normal(6, 3, dtype="float64")[::-1]

    def program(fixed, x, y):
        backend, results = af.get_backend(x), []
        for name in names:
            function = getattr(backend, name, None) or getattr(backend.xp, name)
            count = 2 if "{1}" in FORMULAS[name] else FORMULAS[name].count("{}")
            operands = (x > 0, y > 0) if name.startswith("logical") else (x, y)
            results.append(
                backend.xp.astype(function(*operands[: max(count, 1)]), x.dtype)
            )
        return *results, backend.xp.where(x > 0, y, np.arange(3.0)) @ fixed[0]

    fixed = (normal(3, 7, dtype="float64"),)
    actual = rows.in_one_launch(emulator, rows.Compiled(program, None), fixed, (x, y))
    for got, expected in zip(actual, NUMPY.call(program, fixed, x, y), strict=True):
        close(got, expected)


@pytest.mark.parametrize(
    "flow",
    [
        partial(af.NSF, 5, layers=2, linear=True),  # an operation that a block lacks
        partial(af.MultivariateNormal, np.zeros(5), np.eye(5)),  # singular on zeros
        partial(af.NICE, 5, layers=1, hidden=(4000,)),  # too much for shared memory
    ],
)
def test_unfit_programs_are_left_alone(one_launch, flow):
    assert one_launch(lambda flow: flow.log_prob(X), flow()) is None


def test_offsets_beyond_32_bits(emulator):
    with tempfile.TemporaryFile() as sparse:
        x = np.memmap(sparse, np.float32, "w+", shape=(3, 2**30))[:, :3]
    x[...] = dense = normal(3, 3) + 4 * np.eye(3, dtype=np.float32)

    def double(x):
        return (2 * x,)

    fused = fuse(launcher(Elementwise, emulator), double, (x,), (False,), ())
    program = rows.Compiled(lambda fixed, x: double(x), None)
    for given, expected in ((x, dense), (x.T, dense.T)):
        close(fused(given)[0], 2 * expected)
        close(rows.in_one_launch(emulator, program, (), (given,))[0], 2 * expected)
        close(product.Product(emulator)(given, given)[0], expected @ expected)
        solved = kernels.substitute(emulator, given[None], given[None], True)
        close(solved[0], linalg.solve_triangular(expected, expected, lower=True))


def test_copying_many_arrays(emulator):
    sources = [normal(n) for n in (0, 1, 700, *[3] * kernels.PIECES)]
    sources += [normal(4, 5, dtype="float64").T, normal(8)[::2], normal(3) > 0]
    targets = [np.zeros_like(x) for x in sources]
    kernels.copy_all(emulator, targets, sources)
    for target, source in zip(targets, sources, strict=True):
        np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("lower", [True, False])
def test_substitution(emulator, lower, dtype):
    matrix = (normal(2, 6, 6, dtype=dtype) + 5 * np.eye(6, dtype=dtype)).mT
    columns = normal(2, 6, 150, dtype=dtype)
    pairs = zip(matrix, columns, strict=True)
    expected = np.stack([linalg.solve_triangular(a, b, lower=lower) for a, b in pairs])
    close(kernels.substitute(emulator, matrix, columns, lower), expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("law", ["norm", "uniform"])
def test_seeded_draws(emulator, law, dtype):
    def draw(seed, start):
        result = np.empty(20_000, dtype)
        kernels.draw(emulator, result, seed, start, law == "norm")
        return result

    first = draw(0, 0)
    assert stats.kstest(first, law).pvalue > 1e-3
    assert np.array_equal(draw(0, 5)[:-5], first[5:])
    for other in (draw(1, 0), draw(2**63, 0), draw(0, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.03
