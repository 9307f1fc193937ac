"""The checks of a distribution."""

import numpy as np
from scipy import stats

import arrayflows as af
from arrayflows.backend import Array
from arrayflows_conformance.gradients import check_gradients
from arrayflows_conformance.inputs import AWKWARD_ROWS, ROWS, contexts, on_host, points
from arrayflows_conformance.target import Target
from arrayflows_conformance.trial import Trial, check_call

DRAWS = 128  # for each row


def check(
    distribution: af.Distribution, target: Target, reference: Target, whole: bool
) -> None:
    """Check the mathematics, and if `whole`, every other way to call it too."""
    trial = density_trial(distribution, target, reference)
    check_call(trial, whole)
    support(trial)
    samples(trial)
    check_gradients(trial)


def density_trial(
    distribution: af.Distribution, target: Target, reference: Target
) -> Trial:
    """Set up `log_prob` at awkward points of the support, and at its own draws."""
    batch, event = distribution.batch_shape, distribution.event_shape
    context = [target.rounded(x) for x in contexts(distribution.context_size, batch)]
    x = points(batch + event, distribution.support)
    draws = distribution.sample(() if context else ROWS, *context, rng=0)
    x[AWKWARD_ROWS:] = draws[AWKWARD_ROWS:]
    inputs = [target.rounded(x), *context]
    return Trial(_log_prob, target.place(distribution), inputs, target, reference)


def _log_prob(distribution: af.Distribution, *inputs: Array) -> tuple[Array]:
    return (distribution.log_prob(*inputs),)


def samples(trial: Trial) -> None:
    """Draws follow their seed and the reference's law, and come with their density."""
    target, (x, *context) = trial.target, trial.inputs
    shape = (DRAWS,) if context else (DRAWS, ROWS)

    def draw(seed: int) -> list[np.ndarray]:
        given = map(target.put, context)
        return target.fetch(trial.module.sample_and_log_prob(shape, *given, rng=seed))

    (draws, log_density), other, again = draw(0), draw(1)[0], draw(0)[0]
    if draws.shape != (DRAWS, *x.shape):
        raise AssertionError(f"Drew shape {draws.shape}, not {(DRAWS, *x.shape)}.")
    if np.array_equal(draws, other):
        raise AssertionError("Two seeds gave the same draws.")
    target.expect("draws from one seed", [again], [draws])
    expected = trial.expected(draws, *context)
    target.expect("density of draws", [log_density], expected)

    with trial.reference.unfused():
        rivals = trial.exact.module.sample(shape, *context, rng=2)
    # The density of a draw tests the entries jointly.
    ours, theirs = [
        np.hstack([each.reshape(DRAWS * ROWS, -1) for each in pair])
        for pair in ((draws, *expected), (rivals, *trial.expected(rivals, *context)))
    ]
    chance = stats.ks_2samp(ours, theirs, method="asymp").pvalue.min()
    if not chance > 1e-6:
        raise AssertionError(f"Draws differ from the reference's (p = {chance:.1e}).")


def support(trial: Trial) -> None:
    """Rows outside the support give −inf, NaN gives NaN, and no other row changes."""
    (x, *context), interval = trial.inputs, on_host(trial.module.support)
    [expected], x = trial.actual(x, *context), x.copy()
    x[0], x[1], x[2] = interval.low - 1, interval.high + 1, np.nan
    expected[:2] = -np.inf
    [actual] = trial.actual(x, *context)
    if not np.isnan(actual[2]).all():
        raise AssertionError(f"The density at NaN is {actual[2]}.")
    rest = np.arange(ROWS) != 2
    trial.target.expect("outside the support", [actual[rest]], [expected[rest]])
