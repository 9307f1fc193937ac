"""Weight decay, dropout and averaged weights."""

import numpy as np
import pytest
from helpers import host
from small import fit, small_flow, table, weights_of

import arrayflows as af

STEADY = {"learning_rate": lambda step: 0.01, "validation": 0}


def test_weight_decay_shrinks_only_what_trains(backend):
    start = af.Normal(np.array([5.0, -3.0]), af.Const(np.array([2.0, 2.0])))
    plain, _ = fit(start, table(), epochs=1, **STEADY)
    decayed, _ = fit(start, table(), epochs=1, weight_decay=10, **STEADY)
    np.testing.assert_allclose(host(plain.loc) - host(decayed.loc), [0.5, -0.3])
    np.testing.assert_array_equal(host(decayed.scale), [2, 2])


def test_the_average_is_of_the_weights_of_each_step():
    start, x = af.Normal((2,), (2,)), table()
    path = [weights_of(fit(start, x, epochs=n, **STEADY)[0]) for n in range(1, 13)]
    expected = path[0]
    for step, weights in enumerate(path):
        expected = expected + (weights - expected) / min(1 + step / 8, 2)
    averaged, _ = fit(start, x, epochs=12, average=2, **STEADY)
    np.testing.assert_allclose(weights_of(averaged), expected, rtol=1e-6)


def test_a_fit_with_all_three_resumes_exactly(backend, tmp_path):
    def run(stop=None, **options):
        def rate(step):
            if step == stop:
                raise KeyboardInterrupt
            return 0.01

        settings = {"dropout": 0.3, "weight_decay": 0.1, "average": 3, "batch_size": 64}
        flow = af.MAF(2, layers=1, hidden=(8,))
        return fit(flow, table(), learning_rate=rate, **settings | options)

    whole, history = run()
    with pytest.warns(RuntimeWarning, match="interrupted"):
        run(stop=4, checkpoint=tmp_path / "fit")
    resumed, resumed_history = run(checkpoint=tmp_path / "fit")
    np.testing.assert_array_equal(weights_of(resumed), weights_of(whole))
    assert resumed_history == history
    with pytest.raises(ValueError, match="different settings"):
        run(checkpoint=tmp_path / "fit", dropout=0.2)


def test_dropout_changes_training_but_not_validation():
    flow, x = af.MAF(2, layers=1, hidden=(8,)), table()
    plain, _ = fit(flow, x, validation=x)
    dropped, history = fit(flow, x, validation=x, dropout=0.5)
    assert not np.array_equal(weights_of(plain), weights_of(dropped))
    assert min(history.validation) == pytest.approx(-dropped.log_prob(x).mean(), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout": 1}, r"dropout must be in \[0, 1\)"),
        ({"dropout": 0.1}, "dropout must be 0 for this RealNVP"),
        ({"weight_decay": -1}, "weight_decay must be positive"),
        ({"average": -1}, "average must be at least 0"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(small_flow(), table(), **options)
