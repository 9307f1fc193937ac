"""How fast a fit learns, and when it stops."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from arrayflows import checks
from arrayflows.backend.group import Group
from arrayflows.training.history import History

# Several processes ask each other whether to stop once in this many steps.
POLL_STEPS = 32
# The learning rate falls to zero over this last share of a time limit.
COOLING = 0.7


def schedule(
    learning_rate: Any, steps: int, least_warm_up: int = 1
) -> Callable[[int], float]:
    """The rate at each step: a user's function, or a warm-up and a cosine decay."""
    if callable(learning_rate):
        return lambda step: float(learning_rate(step))
    peak = checks.positive(learning_rate, "learning_rate")
    warm_up = max(min(steps // 20, 100) + 1, least_warm_up)
    return lambda step: (
        peak * min(1, (step + 1) / warm_up) * math.cos(math.pi / 2 * step / steps) ** 2
    )


@dataclass(frozen=True)
class Stopping:
    """Ends a fit after `epochs`, or once `patience` of them bring no held-out gain."""

    epochs: int
    patience: int

    @staticmethod
    def of(epochs: int | None, patience: int | None, steps: int) -> "Stopping":
        """Fill in defaults for epochs of so many steps."""
        if epochs is None:
            epochs = min(max(10_000 // steps, 10), 1000)
        if patience is None:
            patience = max(200 // steps, 20)
        epochs = checks.count(epochs, "epochs")
        return Stopping(epochs, checks.count(patience, "patience"))

    def reason(self, history: History) -> str:
        """Why the fit is over, or nothing if it is not."""
        done = len(history.train)
        if done and math.isnan(history.train[-1]):
            return "diverged"
        if done >= self.epochs:
            return "epochs"
        return "patience" if done - history.best_epoch >= self.patience else ""


class Alarm:
    """Ends a fit within an epoch, at the same step in every process."""

    def __init__(self, time_limit: float | None, started: float, group: Group) -> None:
        unlimited = time_limit is None or time_limit == math.inf
        seconds = math.inf if unlimited else checks.positive(time_limit, "time_limit")
        self._started, self._seconds, self._group = started, seconds, group
        self._interrupted, self._calls, self._spent = False, 0, 0.0

    def reason(self) -> str:
        """After a step: why the fit must end now, or nothing."""
        spent, interrupted = (time.monotonic() - self._started) / self._seconds, False
        if self._group.size > 1:
            self._calls += 1
            if self._calls % POLL_STEPS:
                return ""
            votes = self._group.gather([spent, self._interrupted])
            spent, interrupted = votes.max(axis=0).tolist()
        self._spent = spent
        return "interrupted" if interrupted else "time_limit" if spent > 1 else ""

    def cooled(self, rate: Callable[[int], float]) -> Callable[[int], float]:
        """A schedule that ends with the time limit, alike in every process."""
        return lambda step: rate(step) * min(1, (1 - self._spent) / COOLING)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Among processes, hold back a first Ctrl-C until all can stop together."""
        gets_signals = threading.current_thread() is threading.main_thread()
        if self._group.size == 1 or not gets_signals:
            yield
            return

        def hold(*_: Any) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True

        previous = signal.signal(signal.SIGINT, hold)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


def report(history: History) -> None:
    """Raise if a fit has nothing to show, and warn of anything else amiss."""
    advice = (
        "Lower learning_rate, and check that what the flow is fitted to has a scale "
        "near one and lies within its support."
    )
    warn = partial(warnings.warn, category=RuntimeWarning, stacklevel=4)
    kept = f"Returning the weights of epoch {history.best_epoch}."
    if history.stopped == "diverged":
        problem = (
            f"The fit cannot go on: in epoch {len(history.train)}, no batch had a "
            f"finite loss and gradient. {advice}"
        )
        if not (history.validation and history.best_epoch):
            raise FloatingPointError(problem)
        warn(f"{problem} {kept}")
    elif history.stopped == "interrupted":
        warn(f"The fit was interrupted. {kept}")
    elif history.validation and not any(map(math.isfinite, history.validation)):
        raise FloatingPointError(f"The held-out loss was never finite. {advice}")
    elif history.skipped:
        warn(
            f"{history.skipped} of {history.steps} batches were skipped, as their loss "
            f"or gradient was not finite. {advice}"
        )
