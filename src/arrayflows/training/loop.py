"""The training loop, for any objective and any source of batches."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from arrayflows.training.batches import Source
from arrayflows.training.checkpoint import Keeper
from arrayflows.training.history import History, Run
from arrayflows.training.step import Stepper
from arrayflows.training.stopping import Alarm, Stopping, report


@dataclass
class Loop:
    """Takes steps through a source's epochs until a rule says to stop."""

    stepper: Stepper
    source: Source
    held_out: Source | None
    rate: Callable[[int], float]
    stopping: Stopping
    alarm: Alarm
    keeper: Keeper | None

    def train(self, progress: bool) -> tuple[Any, History]:
        """Return the module with the best weights, and the history."""
        from tqdm import tqdm  # slow to import, and only training needs it

        self._run = (self.keeper and self.keeper.resume()) or self._start()
        bar = tqdm(
            initial=self._run.history.steps + self._run.pending,
            total=self.stopping.epochs * self.source.steps,
            unit="step",
            disable=not progress or self.stepper.group.rank > 0,
        )
        with bar, self.alarm.listening():
            try:
                reason = ""
                while not (reason := reason or self.stopping.reason(self._run.history)):
                    reason = self._epoch(bar)
            except KeyboardInterrupt:
                reason = "interrupted"
            bar.total = bar.n
        if self.keeper:
            self.keeper.write(self._run)
        if self._run.pending:  # part of an epoch counts here, but not in the file
            with suppress(KeyboardInterrupt):
                self._finish_epoch()
        history = self._run.history._replace(stopped=reason)
        report(history)
        return self.stepper.module(self._run.best), history

    def _start(self) -> Run:
        """The given weights compete too, so a refit never ends worse than it began."""
        state = self.stepper.start()
        loss = self._held_out_loss(state.weights)
        return Run(state, History(), state.weights, math.inf if loss is None else loss)

    def _epoch(self, bar: Any) -> str:
        """Go on to the end of the epoch. Returns the reason if it was cut short."""
        history, done = self._run.history, self._run.pending
        batches = islice(self.source.epoch(len(history.train)), done, None)
        for step, batch in enumerate(batches, history.steps + done):
            state = self.stepper.step(self._run.state, self.rate(step), *batch)
            self._run = self._run.after_step(state)
            bar.update()
            if reason := self.alarm.reason():
                return reason
            if self.keeper:
                self.keeper.offer(self._run)
        self._finish_epoch()
        if self.keeper:
            self.keeper.offer(self._run)
        bar.set_postfix_str(_losses(self._run.history), refresh=False)
        return ""

    def _finish_epoch(self) -> None:
        state, loss, skipped = self.stepper.collect(self._run.state)
        held_out = self._held_out_loss(state.offered)
        self._run = self._run.after_epoch(state, loss, skipped, held_out)

    def _held_out_loss(self, weights: Any) -> float | None:
        if self.held_out is None:
            return None
        loss = self.stepper.total_loss(weights, self.held_out.epoch(0))
        return loss / self.held_out.steps if math.isfinite(loss) else math.inf


def _losses(history: History) -> str:
    text = f"epoch {len(history.train)}, loss {history.train[-1]:.4f}"
    return (
        f"{text}, held out {history.validation[-1]:.4f}" if history.validation else text
    )
