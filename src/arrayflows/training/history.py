"""The record of a fit, and all that is needed to go on with it."""

import math
from typing import NamedTuple

from arrayflows.backend import Array
from arrayflows.training.step import State


class History(NamedTuple):
    """What happened in a fit. Losses are mean negative log-likelihoods, in nats a row.

    Attributes:
        train: The loss of each epoch, averaged over its steps.
        validation: The held-out loss after each epoch; empty without validation.
        best_epoch: How many epochs the returned weights had trained for.
        steps: The number of batches.
        skipped: How many changed nothing, as their loss or gradient was not finite.
        stopped: Why it ended: "epochs", "patience", "time_limit", "interrupted" or
            "diverged".

    >>> x = np.random.default_rng(0).normal(size=100)
    >>> _, history = af.fit(af.Normal(), x, epochs=3, progress=False)
    >>> len(history.train), history.stopped
    (3, 'epochs')
    """

    train: tuple[float, ...] = ()
    validation: tuple[float, ...] = ()
    best_epoch: int = 0
    steps: int = 0
    skipped: int = 0
    stopped: str = ""


class Run(NamedTuple):
    """A fit at one moment. Being immutable, it is whole whenever Ctrl-C arrives.

    Attributes:
        history: Of the finished epochs.
        best, lowest: The weights to return, and their held-out loss.
        pending: The steps taken since the last finished epoch.
    """

    state: State
    history: History
    best: Array
    lowest: float = math.inf
    pending: int = 0

    def after_step(self, state: State) -> "Run":
        """Count one more step."""
        return Run(state, self.history, self.best, self.lowest, self.pending + 1)

    def after_epoch(
        self, state: State, loss: float, skipped: int, held_out: float | None
    ) -> "Run":
        """Record the pending steps, whose losses add up to `loss`, as an epoch."""
        old, taken = self.history, self.pending - skipped
        history = old._replace(
            train=(*old.train, loss / taken if taken else math.nan),
            validation=() if held_out is None else (*old.validation, held_out),
            steps=old.steps + self.pending,
            skipped=old.skipped + skipped,
        )
        if held_out is not None and not held_out < self.lowest:
            return Run(state, history, self.best, self.lowest)
        history = history._replace(best_epoch=len(history.train))
        lowest = math.inf if held_out is None else held_out
        return Run(state, history, state.offered, lowest)
