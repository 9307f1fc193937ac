"""Data as people bring it."""

import numpy as np
import pytest
from helpers import host
from small import fit, small_flow, table, weights_of

import arrayflows as af

CLEAN = np.round(4 * table())


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def changed(x, index, value):
    x = np.array(x, dtype=object if isinstance(value, str) else float)
    x[index] = value
    return x


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


def test_all_forms_of_an_array_give_the_same_fit(backend):
    expected = weights_of(fit(small_flow(), CLEAN)[0])
    for x in [
        CLEAN.astype(int),
        CLEAN.astype(">f8"),
        CLEAN.astype(object),
        CLEAN.tolist(),
        list(CLEAN),
        np.asfortranarray(CLEAN),
        CLEAN[::-1].copy()[::-1],
        read_only(CLEAN),
        backend.asarray(CLEAN.astype(np.int32)),
    ]:
        np.testing.assert_array_equal(weights_of(fit(small_flow(), x)[0]), expected)


def test_a_single_column_needs_no_second_axis():
    flow, (x, context) = af.NICE(1, 1, layers=1), table().T
    flat, _ = fit(flow, x, context=context)
    upright, _ = fit(flow, x[:, None], context=context[:, None])
    np.testing.assert_array_equal(weights_of(flat), weights_of(upright))


def test_a_row_of_no_weight_is_as_if_absent():
    kept = np.arange(200) % 3 > 0
    weighted, _ = fit(small_flow(), CLEAN, weights=kept)
    dropped, _ = fit(small_flow(), CLEAN[kept])
    np.testing.assert_array_equal(weights_of(weighted), weights_of(dropped))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (
            changed(CLEAN, (7, 1), np.nan),
            {},
            "x must be finite.* nan at row 7, column 1",
        ),
        (changed(CLEAN, (9, 0), -np.inf), {}, "-inf at row 9, column 0"),
        (changed(CLEAN, (9, 0), 1e60), {}, "finite in float32.* row 9"),
        (changed(CLEAN, (..., 1), 3), {}, "constant column 1"),
        (CLEAN[:5], {}, "too few rows"),
        (CLEAN[:1], {"validation": 0}, "too few rows"),
        (CLEAN[:0], {}, "too few rows"),
        (CLEAN.T, {}, r"shape \(rows, 2\), but has shape \(2, 200\)"),
        (CLEAN, {"weights": changed(np.ones(200), 4, -1)}, "weights.*-1.0 at row 4"),
        (CLEAN, {"weights": np.zeros(200)}, "weights above zero"),
        (CLEAN, {"weights": np.full(200, 1e308)}, "weights must have a finite sum"),
        (CLEAN, {"weights": np.ones(199)}, "weights has 199 rows, but x has 200"),
        (CLEAN, {"context": CLEAN}, "takes no context"),
        (CLEAN, {"validation": changed(CLEAN, 2, np.nan)}, "validation x .* row 2"),
    ],
)
def test_bad_data_is_refused_before_training(backend, x, options, message):
    with pytest.raises(ValueError, match=message):
        fit(small_flow(), backend.asarray(x), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a context of width 2"),
        ({"context": CLEAN[1:]}, "context has 199 rows"),
        ({"context": CLEAN[:, 0]}, r"shape \(rows, 2\), but has shape \(200,\)"),
        ({"context": changed(CLEAN, (3, 1), np.nan)}, "context .* row 3, column 1"),
        ({"context": CLEAN, "validation": CLEAN}, "validation x came with none"),
    ],
)
def test_a_bad_context_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(small_flow(2), CLEAN, **options)


def test_a_value_outside_the_support_is_refused():
    flow = af.Transformed(af.Normal(), af.Exp())
    with pytest.raises(ValueError, match=r"support, from 0\.0 to inf.* -1\.0 at row 2"):
        fit(flow, [1.0, 2.0, -1.0], validation=0)


def test_errors_name_the_column(pd):
    frame = pd.DataFrame(CLEAN, columns=["a", "b"])
    with pytest.raises(TypeError, match="Column 1 of x"):
        fit(small_flow(), changed(CLEAN, (5, 1), "five").tolist())
    for text in ("word", "12", pd.Timestamp(0)):
        with pytest.raises(TypeError, match="Column 'b' of x"):
            fit(small_flow(), frame.assign(b=text))
    with pytest.raises(ValueError, match="constant column 'b'"):
        fit(small_flow(), frame.assign(b=1))
    with pytest.raises(ValueError, match="row 0, column 'a'"):
        fit(small_flow(), frame.assign(a=frame.a.astype("Int64").shift()))
    with pytest.raises(ValueError, match="several columns named 'a'"):
        fit(small_flow(), frame.set_axis(["a", "a"], axis=1))


def test_later_frames_are_matched_by_name(backend, pd, tmp_path):
    x, context = table(), table(seed=1)
    frame = pd.DataFrame(np.hstack([x, context]), columns=["a", "b", "u", 7])
    flow, _ = fit(small_flow(2), frame[["a", "b"]], context=frame[["u", 7]], epochs=5)
    plain, _ = fit(small_flow(2), x, context=context, epochs=5)
    af.save(flow, tmp_path / "flow")
    flow, mixed = af.load(tmp_path / "flow"), frame[[7, "b", "u", "a"]].assign(note="n")

    assert (flow.columns, flow.context_columns) == (("a", "b"), ("u", "7"))
    for named, positional in [
        (flow.log_prob(mixed, mixed), plain.log_prob(x, context)),
        (flow.log_prob(x, context), plain.log_prob(x, context)),
        (flow.sample(context=mixed, rng=0), plain.sample(context=context, rng=0)),
    ]:
        np.testing.assert_array_equal(host(named), host(positional))
    again, _ = fit(flow, mixed, context=mixed, validation=(mixed, mixed))
    expected, _ = fit(plain, x, context=context, validation=(x, context))
    np.testing.assert_array_equal(weights_of(again), weights_of(expected))
    assert fit(flow, x, context=context)[0].columns == ("a", "b")
    with pytest.raises(ValueError, match=r"x lacks the columns \['b'\]"):
        flow.log_prob(frame[["a", "u"]], mixed)


def test_a_flow_built_by_hand_keeps_names_too(pd):
    frame = pd.DataFrame(CLEAN, columns=["a", "b"])
    flow = af.Transformed(af.Normal((2,), (2,)), af.LULinear(2))
    flow, _ = fit(flow, frame, learning_rate=0.1)
    assert isinstance(flow, af.Transformed)
    np.testing.assert_array_equal(
        flow.log_prob(frame[["b", "a"]]), flow.log_prob(CLEAN)
    )
    assert flow.log_prob(frame[["b", "a"]].iloc[3]) == flow.log_prob(CLEAN[3])


def test_the_ends_of_a_uniform_part_stay_where_they_are():
    x = np.random.default_rng(0).normal(2.0, 0.5, 300)
    start = af.Mixture([af.Uniform(-10.0, 10.0), af.Normal(1.0, 1.0)])
    fitted, history = fit(start, x, epochs=50, learning_rate=0.1)
    background, peak = fitted.components
    assert (background.low, background.high, history.skipped) == (-10, 10, 0)
    assert (peak.loc, peak.scale) == pytest.approx((2.0, 0.5), abs=0.1)


def test_a_uniform_alone_is_refused_before_it_shrinks_past_its_data():
    with pytest.raises(ValueError, match="ends of a Uniform"):
        fit(af.Uniform(0.0, 10.0), np.linspace(2, 5, 100))


def test_actnorm_is_set_from_the_rows_of_a_table_smaller_than_a_batch(backend):
    x = 10 * table(20)
    flow = af.ActNorm(2)(af.Normal(af.Const([0.0, 0.0]), af.Const(1.0)))
    layer = fit(flow, x, validation=0, learning_rate=1e-9)[0].bijection
    np.testing.assert_allclose(host(layer.shift), x.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(host(layer.scale), x.std(axis=0), rtol=1e-5)


def test_columns_in_any_units_fit_as_standardised_ones_do(backend):
    x = np.sign(table() - 1)  # of two values, so none is an outlier
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    shift, scale = np.array([3e7, 0.0]), np.array([1e6, 1e-6])
    start = small_flow(dtype="float64")
    plain, history = fit(start, x, validation=0, epochs=5)
    scaled, again = fit(start, shift + scale * x, validation=0, epochs=5)
    np.testing.assert_allclose(again.train, history.train, rtol=1e-6)
    density = host(scaled.log_prob(shift + scale * x))
    np.testing.assert_allclose(density, host(plain.log_prob(x)), rtol=1e-6)
    assert af.parameters(scaled).keys() == af.parameters(plain).keys()


@pytest.mark.parametrize(("mean", "spread"), [(170, 10), (1e4, 1e3), (0, 1e-4)])
def test_a_context_in_any_units_gives_the_true_density(backend, mean, spread):
    rng = np.random.default_rng(0)
    standard, noise = rng.normal(size=(2000, 1)), rng.normal(size=(2000, 2))
    x, context = standard * [1, -1] + 0.3 * noise, mean + spread * standard
    true = -(noise**2).sum(axis=1) / 2 - np.log(2 * np.pi * 0.3**2)
    flow, _ = fit(small_flow(1), x, context=context, epochs=60, learning_rate=0.02)
    assert host(flow.log_prob(x, context)).mean() == pytest.approx(true.mean(), abs=0.1)
    draws = host(flow.sample(1000, [mean + spread], rng=0))
    np.testing.assert_allclose(draws.mean(axis=0), [1, -1], atol=0.1)


def test_a_context_gets_its_units_once_and_with_any_base():
    x, context = table(), table(seed=1) + np.array([0, 100])
    start = small_flow(2, base=af.StudentT(4.0))
    first, _ = fit(start, x, context=context, validation=0)
    units = first.bijection.context_units
    assert (units.shift[0], units.scale[0]) == (0, 1)
    assert units.shift[1] == pytest.approx(context[:, 1].mean(), abs=0.1)
    assert af.parameters(first).keys() == af.parameters(start).keys()
    again, _ = fit(first, x, context=context + 50)
    np.testing.assert_array_equal(again.bijection.context_units.shift, units.shift)
    assert type(fit(start, x, context=table(seed=1))[0].bijection) is af.Chain


def test_only_a_new_flow_on_a_standard_base_gets_units():
    def added(flow, x):
        fitted, _ = fit(flow, x, epochs=1, batch_size=8)
        return fitted.bijection.layers[len(flow.bijection.layers) :]

    x = table(80)
    (units,) = added(small_flow(), x + np.array([0, 100]))
    assert (units.shift[0], units.scale[0]) == (0, 1)
    assert units.shift[1] == pytest.approx(100 + x[:, 1].mean(), abs=0.3)
    assert not added(small_flow(), changed(x, 5, -9999))
    assert not added(fit(small_flow(), x, validation=0)[0], x + 100)
    assert not added(small_flow(base=af.Normal([100.0, 100.0], 1.0)), x + 100)
