"""Every kind of column on every backend, and the parts that handle them."""

import numpy as np
import pytest
from brief import estimate
from helpers import host, perturbed

import arrayflows as af
from arrayflows.estimation.noise import jitter_of

ENDS = {"bounds": {0: (0, None), 2: (-1, 1)}, "periodic": {1: (0, 24)}}


def table(rows=128):
    """A count, an hour, a bounded number with a point mass, and heavy tails."""
    rng = np.random.default_rng(0)
    share = np.minimum(rng.uniform(-1, 1.5, rows), 1)
    columns = rng.poisson(2, rows), rng.normal(0, 2, rows) % 24, share
    x = np.stack([*columns, rng.standard_cauchy(rows)], axis=1)
    return x, rng.normal(size=(rows, 2))


@pytest.fixture(scope="module")
def mixed():
    x, context = table()
    flow = estimate(x, context=context, **ENDS, embedding=af.MLP(2, 3, (4,)), epochs=1)
    return perturbed(flow)


def test_all_kinds_train_sample_save_and_move(backend, tmp_path):
    x, context = table()
    network = af.MLP(2, 3, (4,))
    flow = estimate(backend.asarray(x), context=context, embedding=network, **ENDS)
    trained = flow.bijection.encoder.network.layers[0].weight
    assert not np.array_equal(host(trained), host(network.layers[0].weight))

    drawn, density = map(host, flow.sample_and_log_prob((), context, rng=0))
    assert np.all((drawn[:, :3] >= [0, 0, -1]) & (drawn[:, :3] <= [np.inf, 24, 1]))
    np.testing.assert_allclose(host(flow.log_prob(drawn, context)), density, atol=2e-3)

    x[:4, :3] = [[-0.1, 1, 0], [1, 24.1, 0], [1, 1, 1.1], [np.nan, 1, 0]]
    context[4:6, 0] = np.inf, np.nan
    scores = host(flow.log_prob(x, context))
    expected = [-np.inf] * 3 + [np.nan, -np.inf, np.nan]
    np.testing.assert_array_equal(scores[:6], expected)
    assert np.isfinite(scores[6:]).all()
    af.save(flow, tmp_path / "flow")
    moved = af.load(tmp_path / "flow", backend="numpy")
    np.testing.assert_allclose(moved.log_prob(x, context), scores, atol=1e-3)


def test_the_log_determinant_is_that_of_the_jacobian(mixed):
    bijection, context = mixed.to(dtype="float64").bijection, np.array([0.3, -1.0])
    for z in np.array([[0.1, -0.5, 0.3, 1.0], [-2.5, 1.5, -2.0, -4.5]]):
        steps = 1e-6 * np.eye(4)
        ahead, behind = [bijection.forward(z + s * steps, context) for s in (1, -1)]
        expected = np.linalg.slogdet((ahead - behind) / 2e-6)[1]
        y, log_det = bijection.forward_and_log_det(z, context)
        assert log_det == pytest.approx(expected, abs=1e-4)
        back, inverse_log_det = bijection.inverse_and_log_det(y, context)
        np.testing.assert_allclose([*back, -inverse_log_det], [*z, log_det], atol=1e-6)


def test_rows_outside_leave_gradients_finite(mixed):
    x, context = table(8)
    x[0, 0], x[1, 1], x[2, 3], context[3, 0] = -1, 99, 1e200, np.nan
    loss = af.value_and_grad(lambda flow: flow.log_prob(x, context)[4:].sum())
    assert all(np.isfinite(each).all() for each in loss(mixed)[1].values())


class Counting(af.Module):
    """A network that notes how many contexts it is given."""

    weight: np.ndarray
    note: object

    def __call__(self, context):
        self.note(context.shape[:-1])
        return context @ self.weight


@pytest.mark.parametrize("members", [1, 2])
def test_the_embedding_sees_each_context_once(members):
    (x, context), seen = table(), []
    network = Counting(np.ones((2, 3)), seen.append)
    flow = estimate(x, context=context, embedding=network, ensemble=members, epochs=1)
    seen.clear()
    drawn = flow.sample(50, context[:3], rng=0)
    scores = flow.log_prob(drawn, context[:3])
    assert seen == [(3,)] * 2 * members
    # Training goes another way, and must give the same density.
    direct = flow.log_density(drawn[0], context[:3])
    np.testing.assert_allclose(scores[0], direct, atol=1e-4)


def jitter(column, low=-np.inf, high=np.inf, periodic=False):
    x, ends = np.array(column, float)[:, None], np.array([[low], [high]])
    return jitter_of(x, x.std(axis=0), ends, np.array([periodic]))


NORMAL = np.random.default_rng(0).normal(size=1000)


@pytest.mark.parametrize(
    ("column", "step"),
    [
        (NORMAL > 0, 1),
        (np.float32(100 + NORMAL.round(2)), 0.01),
        (0.5 + 5 * (3 * NORMAL).round(), 5),
        (np.exp(2 * NORMAL).round(), 1),
        (np.append((3 * NORMAL).round(), [0.123] * 50), 1),  # an imputed mean
    ],
)
def test_grids_are_found(column, step):
    assert jitter(column).steps[0] == pytest.approx(step, rel=1e-2)


def test_continuous_columns_get_no_noise_even_if_rows_repeat():
    assert jitter(NORMAL) is None
    assert jitter(np.repeat(np.float32(NORMAL), 3)) is None


def test_only_the_rows_on_a_point_mass_get_its_noise():
    x = np.where(NORMAL > 0, NORMAL, 0)[:, None]
    moved = jitter(x[:, 0])(x, np.ones_like(x)) - x
    np.testing.assert_allclose(moved, (x == 0) * 0.005 * x.std())


def test_noise_is_reflected_at_a_bound_and_wraps_round_a_period():
    hours, x, uniform = np.arange(48) % 24, np.zeros((2, 1)), np.array([[0.25], [0.75]])
    np.testing.assert_allclose(jitter(hours, 0, 24)(x, uniform), [[0.25], [0.25]])
    np.testing.assert_allclose(
        jitter(hours, 0, 24, True)(x, uniform), [[23.75], [0.25]]
    )


def test_a_later_fit_adds_the_noise_too():
    x = np.arange(300) % 3
    flow = estimate(x, layers=2)
    flow, _ = af.fit(flow, x, epochs=100, learning_rate=0.02, progress=False)
    assert flow.log_prob(x).mean() == pytest.approx(-np.log(3), abs=0.2)
