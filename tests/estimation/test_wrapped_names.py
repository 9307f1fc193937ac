"""A distribution that holds named flows matches frames by name, or refuses them."""

import numpy as np
import pytest
from helpers import perturbed

import arrayflows as af

pd = pytest.importorskip("pandas")
TABLE = pd.DataFrame(np.random.default_rng(0).random((20, 4)), columns=[*"abuv"])
X, CONTEXT = TABLE[["a", "b"]], TABLE[["u", "v"]]


def fit(flow, x=X):
    return af.fit(flow, x, context=CONTEXT, epochs=1, progress=False)[0]


def new():
    return af.RealNVP(2, 2, layers=2, hidden=(4,))


@pytest.fixture(scope="module")
def named():
    return perturbed(fit(new()))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda flow: af.Mixture([flow, new()]),
        lambda flow: af.Mixture([af.Mixture([flow]), flow]),
        lambda flow: af.Independent(flow, 0),
        lambda flow: af.Exp()(flow),
        lambda flow: af.Flow(flow, af.Shift((2,))),
        lambda flow: perturbed(fit(af.Mixture([new(), new()]))),
    ],
)
def test_wrappers_match_by_name(named, wrap):
    whole, shuffled = wrap(named), TABLE[[*"vbua"]]
    expected = whole.log_prob(X.to_numpy(), CONTEXT.to_numpy())
    np.testing.assert_array_equal(whole.log_prob(shuffled, shuffled), expected)
    np.testing.assert_array_equal(
        whole.sample((), shuffled, rng=0), whole.sample((), CONTEXT.to_numpy(), rng=0)
    )


def test_flows_with_different_orders_do_not_mix(named):
    with pytest.raises(
        ValueError, match=r"same columns.*\('a', 'b'\) and \('b', 'a'\)"
    ):
        af.Mixture([named, fit(new(), X[["b", "a"]])])


def test_a_bijection_that_mixes_named_columns_refuses_a_frame(named):
    mixed = af.Permute([1, 0])(named)
    with pytest.raises(TypeError, match="not a data frame"):
        mixed.log_prob(X, CONTEXT)
    with pytest.raises(TypeError, match="not a data frame"):
        fit(mixed)
