"""Time several jobs in turn, so that a drifting machine affects them all alike."""

import math
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from .frameworks import free_memory, is_out_of_memory

WARM_UP_SECONDS = 0.4  # after the first call
TURN_SECONDS = 0.1  # a quick call is repeated to fill a turn


@dataclass(frozen=True)
class Job:
    """A public call that is ready to be timed."""

    call: Callable[[], object]
    wait: Callable[[object], object]
    parameters: int
    steps: int = 1  # how many training steps one call takes
    pipelined: bool = False  # wait only for the last call, as a training loop does

    def seconds(self, calls: int = 1) -> float:
        """The mean time of a call."""
        start = time.perf_counter()
        for remaining in reversed(range(calls)):
            result = self.call()
            if not (self.pipelined and remaining):
                self.wait(result)
        return (time.perf_counter() - start) / calls


@dataclass
class Timing:
    """What was measured for one job, or why nothing was."""

    parameters: int = 0
    first_call: float = math.nan
    turns: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def best(self) -> float:
        """Seconds for a call or a training step, in the fastest turn."""
        return min(self.turns)

    @property
    def spread(self) -> float:
        """How far the median turn lies above the fastest, as a fraction."""
        return statistics.median(self.turns) / self.best - 1


def interleave(
    builders: Mapping[str, Callable[[], Job]], rounds: int, pause: float
) -> dict[str, Timing]:
    """Build and warm up every job, then give each one turn in every round.

    The ``pause`` before a turn lets the previous job's threads stop spinning. A job
    that fails drops out, and the others carry on.
    """
    timings = {name: Timing() for name in builders}
    jobs: dict[str, Job] = {}
    calls: dict[str, int] = {}

    @contextmanager
    def attempt(name: str) -> Iterator[Timing]:
        time.sleep(pause)
        try:
            yield timings[name]
        except Exception as error:
            jobs.pop(name, None)
            timings[name].failure = _describe(error)
            traceback.clear_frames(error.__traceback__)  # they hold the arrays
            free_memory()

    for name, build in builders.items():
        with attempt(name) as timing:
            jobs[name] = build()
            timing.parameters = jobs[name].parameters
            timing.first_call = jobs[name].seconds()
            warm = [jobs[name].seconds()]
            while sum(warm) < WARM_UP_SECONDS:
                warm.append(jobs[name].seconds())
            calls[name] = math.ceil(TURN_SECONDS / min(warm))
    for _ in range(rounds):
        for name in list(jobs):
            with attempt(name) as timing:
                timing.turns.append(jobs[name].seconds(calls[name]) / jobs[name].steps)
    jobs.clear()
    free_memory()
    return timings


def _describe(error: Exception) -> str:
    if is_out_of_memory(error):
        return "out of memory"
    if isinstance(error, ModuleNotFoundError):
        return f"needs {error.name}"
    traceback.print_exception(error)
    return f"failed: {type(error).__name__}"
