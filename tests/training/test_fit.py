"""What fit computes, and when it stops."""

import numpy as np
import pytest
from helpers import host, perturbed
from small import fit, small_flow, table, weights_of

import arrayflows as af


def test_it_finds_the_weighted_maximum_likelihood(backend):
    x, weights = table(600), np.random.default_rng(1).exponential(size=600)
    options = {"epochs": 150, "learning_rate": 0.05, "validation": 0}
    normal, history = fit(af.Normal((2,), (2,)), x, weights=weights, **options)
    mean = np.average(x, axis=0, weights=weights)
    spread = np.average((x - mean) ** 2, axis=0, weights=weights) ** 0.5
    np.testing.assert_allclose(host(normal.loc), mean, atol=0.01)
    np.testing.assert_allclose(host(normal.scale), spread, atol=0.01)
    assert history[1:] == ((), 150, 450, 0, "epochs")


def test_losses_are_weighted_means_over_all_rows(backend):
    flow, x, held = perturbed(small_flow()), table(601), table(300, 1)
    weights, held_weights = 1e-60 * np.arange(601.0), np.arange(300.0) % 3
    _, history = fit(
        flow,
        x,
        weights=weights,
        validation=(held, None, held_weights),
        learning_rate=lambda step: 0.0,
    )
    train = -np.average(host(flow.log_prob(x)), weights=weights)
    validation = -np.average(host(flow.log_prob(held)), weights=held_weights)
    assert history.train == pytest.approx([train] * 2, rel=1e-5)
    assert history.validation == pytest.approx([validation] * 2, rel=1e-5)


def test_steps_are_clipped_adam_at_the_scheduled_rates(backend):
    x, rates = np.array([9.0, 11.0]), [4.0, 4.0, 0.5]
    loc = mean = square = 0.0
    for count, rate in enumerate(rates, 1):
        gradient = max(loc - 10, -5.0)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        loc -= rate * mean / (1 - 0.9**count) / (square / (1 - 0.999**count)) ** 0.5
    normal = af.Normal(0.0, af.Const(1.0)).to(backend)
    normal, _ = fit(normal, x, epochs=3, learning_rate=rates.__getitem__, validation=0)
    assert float(normal.loc) == pytest.approx(loc, rel=1e-6)
    assert float(normal.scale) == 1


def test_one_seed_gives_the_same_fit_on_every_backend(backend):
    x = table(700)
    own, reference = [fit(small_flow(backend=b), x, seed=5) for b in (backend, "numpy")]
    np.testing.assert_allclose(weights_of(own[0]), weights_of(reference[0]), atol=1e-5)
    assert own[1].validation == pytest.approx(reference[1].validation, rel=1e-5)
    assert fit(small_flow(), x, seed=6)[1].train != own[1].train


def test_early_stopping_returns_the_best_weights(backend):
    held = table(200, 1)
    options = {"epochs": 2000, "patience": 7, "learning_rate": 0.02}
    flow, history = fit(small_flow(), table(12), validation=held, **options)
    assert history.stopped == "patience"
    assert history.best_epoch == np.argmin(history.validation) + 1
    assert len(history.train) == history.best_epoch + 7
    loss = -host(flow.log_prob(held)).mean()
    assert loss == pytest.approx(min(history.validation), rel=1e-5)


def test_a_refit_never_ends_worse_than_it_began(backend):
    flow, held = small_flow(), np.random.default_rng(0).normal(size=(200, 2))
    same, history = fit(flow, held + 20, validation=held, learning_rate=0.1)
    assert history.best_epoch == 0
    np.testing.assert_array_equal(weights_of(same), weights_of(flow))


def test_the_time_limit_keeps_part_of_an_epoch(backend):
    flow, history = fit(small_flow(), table(2000), time_limit=1e-9)
    assert (history.stopped, history.steps, history.best_epoch) == ("time_limit", 1, 1)
    assert (weights_of(flow) != weights_of(small_flow())).any()


def test_ctrl_c_keeps_the_best_weights(backend):
    def rate(step):
        if step == 5:
            raise KeyboardInterrupt
        return 0.01

    with pytest.warns(RuntimeWarning, match="interrupted") as caught:
        flow, history = fit(small_flow(), table(), epochs=9, learning_rate=rate)
    assert caught[0].filename.endswith("small.py")
    assert (history.stopped, history.best_epoch) == ("interrupted", 5)
    expected, _ = fit(small_flow(), table(), epochs=5, learning_rate=rate)
    np.testing.assert_array_equal(weights_of(flow), weights_of(expected))


def test_a_non_finite_loss_never_reaches_the_weights(backend):
    x = table(700)
    x[3] = 1e30
    with pytest.warns(RuntimeWarning, match="2 of 6 batches were skipped"):
        flow, history = fit(small_flow(), x, validation=0)
    assert np.isfinite(weights_of(flow)).all()
    assert np.isfinite(history.train).all()


def test_a_fit_that_cannot_go_on_says_so(backend):
    with pytest.raises(FloatingPointError, match="cannot go on: in epoch 1"):
        fit(small_flow(base=af.Normal(1.0, 1.0)), 1e30 * table())
    with pytest.raises(FloatingPointError, match="held-out loss was never finite"):
        fit(small_flow(), table(), validation=1e30 * table())
    with pytest.warns(RuntimeWarning, match="cannot go on.*weights of epoch 3"):
        flow, history = fit(
            small_flow(),
            table(),
            epochs=9,
            learning_rate=lambda n: 1e9 if n > 2 else 0.01,
        )
    assert history.stopped == "diverged"
    assert np.isfinite(host(flow.log_prob(table()))).all()


def test_a_numpy_flow_moves_to_its_data(backend):
    flow, _ = fit(small_flow(backend="numpy"), backend.asarray(table()))
    assert {af.get_backend(x) for x in af.parameters(flow).values()} == {backend}


def test_events_may_have_any_shape(backend):
    x = np.random.default_rng(0).normal(2, 1, size=(100, 2, 3, 2))
    mask = np.arange(12).reshape(2, 3, 2) % 2 == 0
    coupling = af.Coupling(mask, af.Conditioner.mlp(mask, af.Shift(), hidden=(4,)))
    flow = af.Transformed(af.Normal((2, 3, 2), (2, 3, 2)), coupling)
    flow, _ = fit(flow, x, epochs=100, learning_rate=0.1, validation=0)
    assert host(flow.sample(512, rng=0)).mean() == pytest.approx(2, abs=0.1)


def test_a_plain_function_runs_eagerly(backend):
    calls = []

    def conditioner(kept):
        calls.append(kept.shape)
        return af.Shift(2 * kept)

    flow = af.Transformed(
        af.Normal((2,), (2,)), af.Coupling([True, False], conditioner)
    )
    _, history = fit(flow, table(), epochs=4, validation=0)
    assert calls == [(256, 1)] * 4
    assert history.train[-1] < history.train[0]


def native_network(backend):
    if backend.name == "torch":
        return pytest.importorskip("torch").nn.Linear(1, 1)
    if backend.name == "jax":
        nnx = pytest.importorskip("flax.nnx")
        return nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    return af.MLP(1, 1)


def test_weights_that_would_stay_untrained_are_refused(backend):
    network = native_network(backend)
    conditioners = [lambda kept: af.Shift(network(kept))]
    if backend.name != "numpy":
        conditioners.append(af.Conditioner(network, af.Shift(), 1))
    for conditioner in conditioners:
        coupling = af.Coupling([True, False], conditioner)
        with pytest.raises(TypeError, match=r"bijection\.conditioner.*untrained"):
            fit(af.Transformed(af.Normal((2,), (2,)), coupling), table())


def test_it_says_when_nothing_can_be_trained(monkeypatch):
    with pytest.raises(ValueError, match="no trainable parameters"):
        fit(af.freeze(small_flow()), table())
    with pytest.raises(NotImplementedError, match="distributed=True"):
        fit(small_flow(), table(), distributed=True)
    numpy = type(af.get_backend("numpy"))
    monkeypatch.setattr(numpy, "value_and_grad", af.Backend.value_and_grad)
    with pytest.raises(NotImplementedError, match="has no gradients"):
        fit(small_flow(), table(), max_norm=1.25)  # no step is recorded for this yet


def test_refits_compile_nothing(caplog):
    jax = pytest.importorskip("jax")
    fit(small_flow(backend="jax"), table(700))
    flow, x = small_flow(seed=1, backend="jax"), jax.device_put(table(5001))
    with jax.log_compiles():
        flow, _ = fit(flow, x, seed=1, epochs=3, learning_rate=0.01)
        fit(flow, table(30), weights=np.arange(30))
    assert "Compiling" not in caplog.text


def test_the_progress_bar_shows_the_losses(capsys):
    _, history = fit(small_flow(), table(), progress=True)
    assert f"held out {history.validation[-1]:.4f}" in capsys.readouterr().err
    fit(small_flow(), table())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "option",
    [
        {"batch_size": 0},
        {"epochs": 1.5},
        {"learning_rate": -1.0},
        {"max_norm": "1"},
        {"patience": 0},
        {"seed": None},
        {"time_limit": 0},
        {"validation": 1.0},
    ],
)
def test_a_bad_setting_is_named(option):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(option))} must"):
        fit(small_flow(), table(), **option)
