"""Masked networks, autoregressive layers and the flows made of them."""

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af
from arrayflows.networks import masked

# features, context, hidden, residual
SIZES = [
    (1, 0, (4,), False),
    (1, 2, (4, 3), False),
    (2, 0, (5,), False),
    (4, 1, (), False),
    (5, 0, (7, 9), False),
    (5, 2, (7, 7, 7), True),
    (11, 0, (3, 4), False),
    (11, 1, (1,), False),
    (26, 0, (30, 30), True),
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def jacobian(function, x, step=1e-6):
    """Central differences, of shape (*output, len(x))."""
    shifts = step * np.eye(len(x))
    return np.moveaxis(function(x + shifts) - function(x - shifts), 0, -1) / (2 * step)


def affine_then_spline():
    return af.Chain([af.Affine(), af.InnerSpline.trainable(bins=2)])


def layer_of(features, context, hidden, residual, transformer=af.Affine, **options):
    with af.use_backend("numpy"):
        layer = af.Autoregressive(
            features,
            transformer(),
            context,
            hidden=hidden,
            residual=residual,
            activation="silu",
            **options,
        )
        return perturbed(layer.to(dtype="float64"), 0.2)


@pytest.fixture(params=[masked.BLOCK_WEIGHTS, 8], ids=["whole", "blocks"])
def blocks(request, monkeypatch):
    """Let even a tiny network store its last layer in several blocks."""
    monkeypatch.setattr(masked, "BLOCK_WEIGHTS", request.param)


@pytest.mark.parametrize("hidden", [(), (5,), (7, 9)])
def test_outputs_see_the_context_and_exactly_the_earlier_features(hidden, blocks):
    network = af.MaskedMLP(5, 2, hidden, context=1, activation="tanh")
    network = network.to(dtype="float64")
    slopes = jacobian(lambda v: network(v[:, 1:], v[:, :1]), normal(6))
    for output in range(2):
        np.testing.assert_array_equal(slopes[:, output] != 0, np.tri(5, 6))


def test_a_residual_layer_adds_to_its_input():
    network = af.MaskedMLP(3, 2, (4, 4), residual=True)
    weights = af.parameters(network)
    silent = {k: 0 * v for k, v in weights.items() if k.startswith("layers.1")}
    rest = {k: v for k, v in weights.items() if k not in silent}
    shallow, x = af.with_parameters(af.MaskedMLP(3, 2, (4,)), rest), normal(5, 3)
    np.testing.assert_array_equal(af.with_parameters(network, silent)(x), shallow(x))


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_a_layer_is_triangular_in_its_order_and_inverts(sizes, blocks):
    features, width = sizes[:2]
    order = np.random.default_rng(1).permutation(features)
    layer = layer_of(*sizes, order=order)
    x, context = normal(2, 3, features), normal(width) if width else None
    y, log_det = layer.forward_and_log_det(x, context)

    slopes = jacobian(lambda v: layer.forward(v, context), x[0, 0])
    assert not np.triu(slopes[np.ix_(order, order)], 1).any()
    np.testing.assert_allclose(log_det[0, 0], np.linalg.slogdet(slopes)[1], atol=1e-6)
    back, back_log_det = layer.inverse_and_log_det(y, context)
    np.testing.assert_allclose(back, x, atol=1e-9)
    np.testing.assert_allclose(back_log_det, -log_det, atol=1e-9)
    if width:
        assert (layer.forward(x, context + 1) != y).all()


@pytest.mark.parametrize("sizes", [(1, 0, (2,), False), (7, 1, (3, 3), True)], ids=str)
def test_every_backend_inverts_a_chain_of_transformers(backend, sizes):
    layer = layer_of(*sizes, affine_then_spline)
    x, context = normal(16, sizes[0]), normal(16, 1) if sizes[1] else None
    y, log_det = layer.forward_and_log_det(x, context)
    for _ in range(3):  # a backend may record the second call, and replay it
        back, back_log_det = layer.to(backend).inverse_and_log_det(y, context)
        np.testing.assert_allclose(host(back), x, atol=1e-9)
        np.testing.assert_allclose(host(back_log_det), -log_det, atol=1e-9)


@pytest.mark.parametrize("method", ["forward_and_log_det", "inverse_and_log_det"])
def test_gradients_match_differences(backend, method, monkeypatch):
    monkeypatch.setattr(masked, "BLOCK_WEIGHTS", 16)
    layer, x = layer_of(4, 0, (3, 3), True), normal(3, 4)

    def loss(layer):
        y, log_det = getattr(layer, method)(x)
        return af.namespace(y).sum(y * y) + af.namespace(y).sum(log_det)

    _, gradients = af.value_and_grad(loss)(layer.to(backend))
    for path, value in af.parameters(layer).items():
        step = 1e-6 * normal(*value.shape)
        up, down = [
            loss(af.with_parameters(layer, {path: value + s})) for s in (step, -step)
        ]
        expected = pytest.approx((up - down) / 2, rel=1e-5, abs=1e-13)
        assert np.sum(host(gradients[path]) * step) == expected, path


def test_an_empty_batch_one_point_and_a_bad_row():
    layer, y = layer_of(5, 0, (7,), False), normal(3, 5)
    for function in (layer.forward, layer.inverse):
        assert function(y[:0]).shape == (0, 5)
        np.testing.assert_allclose(function(y[0]), function(y)[0])
        spoilt = function(np.where([[0], [1], [0]], np.nan, y))
        np.testing.assert_array_equal(spoilt[::2], function(y)[::2])


def test_jax_loops_over_features_and_does_not_unroll():
    jax = pytest.importorskip("jax")

    def equations(features):
        layer = layer_of(features, 0, (features - 1,), False).to("jax")
        return len(jax.make_jaxpr(layer.inverse)(np.zeros((2, features))).eqns)

    assert equations(129) == equations(41)


def test_the_slow_direction_has_no_more_stages_than_hidden_units():
    assert af.MaskedMLP(1000, 2, (16, 32)).stages.length == 17


FLOWS = {
    "MAF": af.MAF,
    "IAF": af.IAF,
    "NSF": lambda *sizes, **options: af.NSF(*sizes, autoregressive=True, **options),
}


@pytest.mark.parametrize("name", FLOWS)
def test_a_new_flow_has_the_density_of_its_base(name):
    flow, x = FLOWS[name](3, 2, layers=3, hidden=(4,), dtype="float64"), normal(5, 3)
    expected = -0.5 * np.sum(x**2 + np.log(2 * np.pi), axis=1)
    np.testing.assert_allclose(flow.log_prob(x, normal(5, 2)), expected, atol=1e-12)


@pytest.mark.parametrize("name", FLOWS)
def test_a_density_integrates_to_one_and_scores_its_samples(name):
    flow = perturbed(FLOWS[name](2, layers=2, hidden=(4,), dtype="float64"))
    axis = np.linspace(-12, 12, 241)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    assert np.exp(flow.log_prob(grid)).sum() / 100 == pytest.approx(1, abs=2e-3)
    x, log_prob = flow.sample_and_log_prob(10, rng=0)
    np.testing.assert_allclose(log_prob, flow.log_prob(x), atol=1e-9)


@pytest.mark.parametrize("name", ["MAF", "IAF"])
def test_a_fit_finds_how_one_feature_depends_on_another(name):
    z = normal(1000, 2)
    x = np.stack([z[:, 0], z[:, 0] + 0.3 * z[:, 1]], axis=1)
    flow = FLOWS[name](2, layers=1, hidden=(8,))
    flow, _ = af.fit(
        flow, x, epochs=60, learning_rate=0.02, validation=0, progress=False
    )
    truth = -0.5 * np.sum(z**2 + np.log(2 * np.pi), axis=1) - np.log(0.3)
    assert flow.log_prob(x).mean() == pytest.approx(truth.mean(), abs=0.05)


def test_dropout_is_each_row_with_its_own_units_scaled(backend):
    layer, x = layer_of(3, 0, (4,), False), normal(5, 3)
    uniform = np.random.default_rng(0).random((af.dropout_units(layer), 5))
    dropped = af.with_dropout(layer.to(backend), backend.asarray(uniform), 0.5)
    y = host(dropped.forward(x))
    path = "network.heads.0.weight"
    for row, kept in enumerate(uniform.T >= 0.5):
        thinned = af.with_parameters(
            layer, {path: af.parameters(layer)[path] * kept * 2}
        )
        np.testing.assert_allclose(y[row], thinned.forward(x[row]), atol=1e-12)
    np.testing.assert_allclose(host(dropped.inverse(y)), x, atol=1e-9)
    assert af.parameters(dropped).keys() == af.parameters(layer).keys()


def test_dropout_keeps_a_residual_layer_invertible_on_many_rows():
    layer, x = layer_of(4, 0, (256, 256), True), normal(1500, 4)
    layer = af.with_parameters(
        layer, {k: v / 4 for k, v in af.parameters(layer).items()}
    )
    uniform = np.random.default_rng(0).random((512, 1500))
    dropped = af.with_dropout(layer, uniform, 0.2)
    np.testing.assert_allclose(dropped.inverse(dropped.forward(x)), x, atol=1e-9)


def small():
    return af.MAF(2, layers=1, hidden=(4,))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: af.Autoregressive(3, af.Shift(), order=[0, 1]), "3 features"),
        (lambda: af.Autoregressive(2, af.Shift(), order=[0, 0]), "order must hold"),
        (lambda: af.Autoregressive(3, af.Shift((3,))), "one number"),
        (lambda: af.Autoregressive(3, af.Shift()).forward(np.ones(2)), r"\(3,\)"),
        (lambda: af.Autoregressive(3, af.Shift(), 2).forward(np.ones(3)), "context"),
        (lambda: af.MaskedMLP(3, 1, (4, 5), residual=True), "equal widths"),
        (lambda: af.with_dropout(small(), np.ones((3, 5)), 0.1), r"\(4, rows\)"),
        (lambda: af.with_dropout(small(), np.ones((4, 5)), 1.0), "rate"),
        (
            lambda: af.with_dropout(small(), np.ones((4, 5)), 0.1).log_prob(
                normal(6, 2)
            ),
            "5 rows.* 6",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
