"""Large draws on NumPy, which are made in blocks."""

import itertools

import numpy as np
import pytest
from scipy import stats

from arrayflows.backend.rows import in_turn
from arrayflows_numpy.random import BLOCK, FEW, NumpyRandom


def stream(in_parallel=in_turn):
    return NumpyRandom(np.random.default_rng(0), in_parallel)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [FEW + 1, 30 * BLOCK + 7])
@pytest.mark.parametrize(("name", "law"), [("normal", "norm"), ("uniform", "uniform")])
def test_draws_follow_their_law_whatever_the_order_of_blocks(name, law, size, dtype):
    x = getattr(stream(), name)((size, 1), dtype)
    assert (x.shape, x.dtype) == ((size, 1), dtype)
    assert stats.kstest(x[:, 0], law).pvalue > 1e-4
    backwards = stream(lambda task, items: in_turn(task, items[::-1]))
    np.testing.assert_array_equal(getattr(backwards, name)((size, 1), dtype), x)


def test_normal_draws_reach_their_tails():
    x = stream().normal((2**23,), np.float32)
    for side, limit in itertools.product([x, -x], [3, 4.5]):
        count = int((side > limit).sum())
        assert stats.binomtest(count, len(x), stats.norm.sf(limit)).pvalue > 1e-4


@pytest.mark.parametrize("power", [1, 2])
def test_normal_draws_are_uncorrelated_at_every_distance(power):
    x = stream().normal((4 * BLOCK,), np.float32).astype(np.float64) ** power
    x = (x - x.mean()) / x.std()
    correlations = np.fft.irfft(abs(np.fft.rfft(x)) ** 2)[1:] / len(x)
    assert abs(correlations).max() < 7 / np.sqrt(len(x))


@pytest.mark.parametrize("word", [0, 2**64 - 1])
def test_the_most_extreme_bits_give_finite_draws(monkeypatch, word):
    class Constant(np.random.SFC64):
        def random_raw(self, size):
            return np.full(size, word, np.uint64)

    monkeypatch.setattr(np.random, "SFC64", Constant)
    x = stream().normal((BLOCK,), np.float32)
    level = (word % 2**32 + 0.5) / 2**32
    assert abs(x).max() == pytest.approx(np.sqrt(-2 * np.log(level)), abs=1e-4)
