"""Whatever takes a frame after a fit on one matches it by name, or refuses it."""

import numpy as np
import pytest
from helpers import host, perturbed
from small import fit, small_flow, table

import arrayflows as af

pd = pytest.importorskip("pandas")
X, CONTEXT = table(), table(seed=1)
FRAME = pd.DataFrame(np.hstack([X, CONTEXT]), columns=["a", "b", "u", 7])
MIXED = FRAME[[7, "b", "u", "a"]]


@pytest.fixture(scope="module")
def flow():
    fitted, _ = fit(small_flow(2), FRAME[["a", "b"]], context=FRAME[["u", 7]])
    return perturbed(fitted)


def log_density(x):
    return -(x * x).sum(axis=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda flow, c: flow.sample(3, c, rng=0),
        lambda flow, c: af.Partial(flow.bijection, c).forward(X),
        lambda flow, c: af.Partial(flow.bijection.invert(), c).forward(X),
        lambda flow, c: af.estimate_evidence(flow, log_density, context=c).elbo,
        lambda flow, c: (
            af.fit_variational(flow, log_density, context=c, steps=2)[1].elbo
        ),
    ],
)
def test_one_context_is_matched_as_a_frame_a_row_or_a_dict(flow, call):
    expected = np.squeeze(call(flow, CONTEXT[0]))
    for context in (MIXED[:1], MIXED.iloc[0], MIXED.iloc[0].to_dict()):
        np.testing.assert_array_equal(np.squeeze(call(flow, context)), expected)


def test_a_context_is_matched_in_a_host(flow):
    pytest.importorskip("torch")
    hosted = af.interop.torch.as_distribution(flow, MIXED)
    np.testing.assert_allclose(hosted.log_prob(X), flow.log_prob(X, CONTEXT), 1e-4)


def test_a_row_with_a_wrong_name_is_not_read_by_position(flow):
    for row in (pd.Series({"b": 1.0, "A": 2.0}), {"b": 1.0, "A": 2.0}):
        with pytest.raises(ValueError, match=r"x lacks the columns \['a'\]"):
            flow.log_prob(row, CONTEXT[0])
    unnamed = pd.Series(X[0])
    assert flow.log_prob(unnamed, CONTEXT[0]) == flow.log_prob(X[0], CONTEXT[0])


def test_the_entries_of_a_dict_broadcast(flow):
    expected = flow.log_prob([[1.0, 2.0], [1.0, 3.0]], CONTEXT[0])
    density = flow.log_prob({"b": [2.0, 3.0], "a": 1.0}, CONTEXT[0])
    np.testing.assert_array_equal(density, expected)


def test_a_series_is_a_whole_column_for_a_flow_of_one():
    single, _ = fit(af.NICE(1, layers=1), pd.DataFrame(X[:, 0]))
    for index in (range(3), ["p", "q", "r"]):
        column = pd.Series(X[:3, 0], index)
        np.testing.assert_array_equal(
            single.log_prob(column), single.log_prob(X[:3, 0])
        )


def test_a_distribution_that_is_no_flow_keeps_its_class_and_its_names(tmp_path):
    normal, _ = fit(af.MultivariateNormal([0, 3], np.eye(2)), FRAME[["a", "b"]])
    af.save(normal, tmp_path / "normal")
    normal = af.load(tmp_path / "normal")
    assert (type(normal), normal.columns) == (af.MultivariateNormal, ("a", "b"))
    np.testing.assert_array_equal(normal.log_prob(MIXED), normal.log_prob(X))


def test_names_change_neither_the_paths_nor_the_printed_bijection(flow):
    assert af.parameters(flow).keys() == af.parameters(small_flow(2)).keys()
    assert repr(flow.bijection) == repr(small_flow(2).bijection)


def test_the_bijection_of_a_flow_matches_frames_too(backend, flow, tmp_path):
    af.save(flow.bijection, tmp_path / "bijection")
    bijection, density = af.load(tmp_path / "bijection"), np.zeros(len(X))
    for named, positional in [
        (bijection.inverse(MIXED, MIXED), bijection.inverse(X, CONTEXT)),
        (bijection.forward(pd.DataFrame(X), MIXED), bijection.forward(X, CONTEXT)),
        (bijection.invert().forward(X, MIXED), bijection.inverse(X, CONTEXT)),
        (
            bijection.inverse_with_density(MIXED, density, MIXED)[1],
            bijection.inverse_with_density(X, density, CONTEXT)[1],
        ),
    ]:
        np.testing.assert_array_equal(host(named), host(positional))
    with pytest.raises(TypeError, match=r"part of this Inverse knows .*\['a', 'b'\]"):
        bijection.invert().forward(FRAME[["b", "a"]], CONTEXT)


@pytest.mark.parametrize(
    "start",
    [
        af.Normal([0.0, 3.0], 1.0),
        af.Independent(af.StudentT(3.0, [0.0, 3.0]), 1),
        af.Mixture(af.MultivariateNormal([[0.0, 3.0], [1.0, 2.0]], np.eye(2))),
    ],
)
def test_any_distribution_keeps_names(start):
    fitted, _ = fit(start, FRAME[["a", "b"]])
    again, _ = fit(fitted, MIXED)
    for each in (fitted, again):
        assert (type(each), each.columns) == (type(start), ("a", "b"))
        np.testing.assert_array_equal(each.log_prob(MIXED), each.log_prob(X))
