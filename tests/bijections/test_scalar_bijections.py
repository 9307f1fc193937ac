"""Scalar bijections: formulas, extremes, parameters and broadcasting."""

import math

import numpy as np
import pytest
from helpers import host
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import arrayflows as af

LINE, UNIT = np.array([-2.0, 0.0, 0.3, 1.5]), np.array([0.01, 0.3, 0.5, 0.9])
FORMULAS = {
    "Shift": (af.Shift(0.1), LINE, lambda x: x + 0.1),
    "Scale": (af.Scale(-0.3), LINE, lambda x: -0.3 * x),
    "Affine": (af.Affine(0.1, -0.3), LINE, lambda x: 0.1 - 0.3 * x),
    "BoundedAffine": (
        af.BoundedAffine(0.1, 0.5, 3.0),
        LINE,
        lambda x: x * np.exp(3 * np.tanh(0.5)) + 0.1,
    ),
    "Exp": (af.Exp(), LINE, np.exp),
    "Softplus": (af.Softplus(), LINE, lambda x: np.log(1 + np.exp(x))),
    "Sigmoid": (af.Sigmoid(), LINE, lambda x: 1 / (1 + np.exp(-x))),
    "Logit": (
        af.Logit(0.05),
        UNIT,
        lambda x: np.log((0.05 + 0.9 * x) / (0.95 - 0.9 * x)),
    ),
    "Tanh": (af.Tanh(), LINE, np.tanh),
    "GaussianCDF": (
        af.GaussianCDF(0.2, 1.7),
        LINE,
        lambda x: special.ndtr((x - 0.2) / 1.7),
    ),
    "Tan": (af.Tan(), UNIT, lambda x: np.tan(np.pi * (x - 0.5))),
    "Sinh": (af.Sinh(), LINE, np.sinh),
    "Power": (af.Power(2.5), 3 * UNIT, lambda x: x**2.5),
    "BetaStretch": (
        af.BetaStretch(2.5),
        UNIT,
        lambda x: x**2.5 / (x**2.5 + (1 - x) ** 2.5),
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(backend, name):
    bijection, x, formula = FORMULAS[name]
    slope = formula(x + 1e-30j).imag / 1e-30  # a complex step has no rounding error
    y, log_det = bijection.forward_and_log_det(backend.asarray(x))
    assert_allclose(host(y), formula(x), rtol=1e-12, atol=1e-15)
    assert_allclose(host(log_det), np.log(abs(slope)), atol=1e-12)
    assert_allclose(host(bijection.inverse(y)), x, atol=1e-12)


@pytest.mark.parametrize(
    ("bijection", "x", "expected"),
    [
        (
            af.Chain([af.Scale(2.0), af.Shift(1.0)]),
            [-3.5407958, 1.3779684, -0.46724653],
            [-4.189439, -1.6299431, -1.8811872],
        ),
        (
            af.Exp(),
            [3.2093997, 1.3008136, 2.2286105],
            [-2.7648983, -1.2165103, -2.0414205],
        ),
    ],
)
def test_reference_values_from_tensorflow_probability(backend, bijection, x, expected):
    density = bijection(af.Normal(0.0, 1.0)).log_prob(backend.asarray(np.float32(x)))
    assert host(density).dtype == np.float32
    assert_allclose(host(density), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("bijection", "x", "expected"),
    [
        (af.Tanh(), [10, -200], [-18.613706, math.log(4) - 400]),
        (af.Sigmoid(), [200, -200], [-200, -200]),
        (af.Softplus(), [200, -200], [0, -200]),
        (af.Exp(), [200, -200], [200, -200]),
        (af.Sinh(), [200, -200], [200 - math.log(2)] * 2),
        (af.GaussianCDF(), [30, -30], stats.norm.logpdf([30, -30])),
        (af.Tan().invert(), [1e30, -1e30], [-math.log(math.pi * 1e60)] * 2),
        (af.Logit().invert(), [200, -200], [-200, -200]),
        (af.Power(0.1).invert(), [1e-10, 1e10], np.log([1e-89, 1e91])),
        (af.BetaStretch(0.1).invert(), [1e-10, 0.5], np.log([1e-89, 10])),
    ],
)
def test_log_derivative_survives_saturation(backend, bijection, x, expected):
    log_det = bijection.forward_log_det(backend.asarray(np.float32(x)))
    assert_allclose(host(log_det), expected, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize(
    ("bijection", "x", "expected"),
    [
        (af.Softplus().invert(), [1e-30, 200], [math.log(1e-30), 200]),
        (af.Sigmoid(), [-80, 200], [math.exp(-80), 1]),
        (af.GaussianCDF(), [-6, 30], special.ndtr([-6, 30])),
        (af.Tan(), [1e-20, 1 - 2**-24], [-1e20 / np.pi, 2**24 / np.pi]),
        (af.Tan().invert(), [-1e20, 0], [1e-20 / np.pi, 0.5]),
        (af.Logit(1e-9), [0, 1], [math.log(1e-9), -math.log(1e-9)]),
    ],
)
def test_values_are_accurate_in_the_tails(backend, bijection, x, expected):
    y = bijection.forward(backend.asarray(np.float32(x)))
    assert_allclose(host(y), expected, rtol=1e-5)


@pytest.mark.parametrize(("cls", "ends"), [(af.Power, [0]), (af.BetaStretch, [0, 1])])
def test_closed_ends(backend, cls, ends):
    bijection = cls(np.array([0.5, 1.0, 2.0]))
    x = backend.asarray(np.float64(ends)[:, None])
    limits = np.tile([np.inf, 0, -np.inf], (len(ends), 1))
    for direction, sign in ((bijection, 1), (bijection.invert(), -1)):
        y, log_det = direction.forward_and_log_det(x)
        assert_array_equal(host(y), np.tile(host(x), 3))
        assert_array_equal(host(log_det), sign * limits)

    def loss(bijection, x):
        y, log_det = bijection.forward_and_log_det(x)
        return y.sum() + log_det[:, 1].sum()

    (gradient,) = af.value_and_grad(loss)(bijection, x)[1].values()
    assert_array_equal(host(gradient), 0)


@pytest.mark.parametrize(
    ("bijection", "outside"),
    [
        (af.Exp().invert(), [0, -1]),
        (af.Softplus().invert(), [0, -1]),
        (af.Tanh().invert(), [1, -2]),
        (af.GaussianCDF().invert(), [1, -2]),
        (af.Logit(0.05), [1.06, -0.06]),
        (af.Tan(), [0, 1.5]),
        (af.Power(2.0), [-1, np.nan]),
        (af.BetaStretch(2.0), [-0.1, 1.1]),
    ],
)
def test_outside_the_domain_is_nan(backend, bijection, outside):
    x = backend.asarray(np.array([0.5, *outside]))
    for result in (bijection.forward(x), *bijection.forward_and_log_det(x)):
        assert np.isnan(host(result)).tolist() == [False, True, True]


def test_a_row_outside_the_support_leaves_gradients_alone(backend):
    flow = af.Chain([af.Affine(0.5, 2.0), af.Exp(), af.Power(1.5)])(af.Normal())
    gradients = af.value_and_grad(lambda flow, x: flow.log_prob(x)[0])
    x, clean = [backend.asarray(np.array([2.0, other])) for other in (-1.0, 1.0)]
    assert host(flow.log_prob(x))[1] == -np.inf
    expected = gradients(flow, clean)[1]
    for path, gradient in gradients(flow, x)[1].items():
        assert_allclose(host(gradient), host(expected[path]), equal_nan=False)


def test_a_broadcast_parameter_counts_for_each_entry(backend):
    x = backend.asarray(np.ones((2, 4, 4, 3)))
    log_det = af.Scale(np.full(3, 2.0)).forward_log_det(x, event_ndims=3)
    assert_allclose(host(log_det), [48 * math.log(2)] * 2)


def test_python_numbers_lose_no_precision(backend):
    x = backend.asarray(np.array([0.0, 1.0]))
    assert_array_equal(host(af.Affine(0.1, 0.2).forward(x)), [0.1, 0.1 + 0.2])
    single = af.Affine(0.1, 0.2).forward_and_log_det(backend.asarray(np.float32([1])))
    assert [host(result).dtype for result in single] == [np.float32] * 2


def test_ways_to_give_a_parameter(backend):
    by_shape = af.Affine(shift=(3,))
    assert [x.shape for x in af.parameters(by_shape).values()] == [(3,), (3,)]
    assert_array_equal(host(by_shape.forward(LINE[:3])), LINE[:3])
    mixed = af.Affine(af.Const(1.0), af.Constrained((3,), af.Softplus()))
    assert list(af.parameters(mixed)) == ["scale.raw"]
    assert_allclose(host(mixed.forward(np.ones(3))), 1 + math.log(2))


@pytest.mark.parametrize("cls", [af.Scale, af.Power, af.BetaStretch])
def test_a_shape_starts_at_the_identity_and_stays_positive(cls):
    bijection = cls((4,))
    assert_allclose(bijection.forward(UNIT), UNIT)
    (path,) = af.parameters(bijection)
    trained = af.with_parameters(bijection, {path: np.full(4, -2.0)})
    assert np.all(trained.forward(UNIT + 0.05) > trained.forward(UNIT))


@pytest.mark.parametrize("bijection", [af.Scale(2.0), af.Exp(), af.Chain([])])
def test_results_are_arrays_of_their_own(bijection):
    x = np.ones((2, 3))
    for _ in range(3):  # run, recorded, replayed
        for result in (bijection.forward(x), *bijection.forward_and_log_det(x)):
            result[0, 0] = 7
            assert np.sum(result == 7) == 1
    assert_array_equal(x, 1)


def test_a_value_alone_needs_no_log_derivative(backend):
    class Double(af.ScalarBijection):
        def transform(self, x):
            return 2 * x

        def untransform(self, y):
            return y / 2

    x = backend.asarray(LINE)
    assert_array_equal(host(Double().forward(x)), 2 * LINE)
    assert_array_equal(host(Double().invert().forward(x)), LINE / 2)
    with pytest.raises(NotImplementedError, match="Double must define log_derivative"):
        Double().forward_log_det(x)


def test_a_log_derivative_may_be_a_number(backend):
    class Triple(af.ScalarBijection):
        def untransform(self, y):
            return y / 3

        def log_derivative(self, x, y):
            return math.log(3)

    log_det = Triple().inverse_log_det(backend.asarray(LINE), event_ndims=1)
    assert_allclose(host(log_det), -4 * math.log(3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.Scale(0.0), ValueError, "scale must be nonzero"),
        (lambda: af.Affine(0.0, [1.0, 0.0]), ValueError, "scale must be nonzero"),
        (lambda: af.Affine((2,), (3,)), ValueError, r"'shift': \(2,\), 'scale': \(3,"),
        (lambda: af.Power(-1.0), ValueError, "exponent must be positive.*-1"),
        (lambda: af.BetaStretch(af.Const(0)), ValueError, "alpha must be positive"),
        (lambda: af.GaussianCDF(0.0, -1.0), ValueError, "scale must be positive"),
        (lambda: af.Logit(0.5), ValueError, "alpha must be in"),
        (lambda: af.Logit("a"), TypeError, "alpha must be a number"),
        (lambda: af.Shift((-1,)), ValueError, "shape of shift"),
        (lambda: af.Shift("a"), TypeError, "shift must be an array"),
        (lambda: af.Shift((3,)).forward(LINE), ValueError, r"\(3,\).*\(4,\)"),
        (lambda: af.Exp().forward(LINE, event_ndims=2), ValueError, "event_ndims"),
        (lambda: af.Exp().forward(LINE, event_ndims=0.5), TypeError, "event_ndims"),
        (lambda: af.Exp().forward(LINE, LINE), ValueError, "takes no context"),
        (lambda: af.Exp()(af.Normal(), LINE), TypeError, "Partial"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
