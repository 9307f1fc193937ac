"""Time coupling and autoregressive flows against their peers."""

import timeit
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from . import contenders, report
from .cases import STEPS, Case
from .contenders import BACKENDS, PEERS, framework_of, suits
from .processes import in_fresh_process
from .timing import Timing, interleave

ROWS = {"cpu": [32_768], "cuda": [512, 1_048_576]}
STEP_ROWS = {"cpu": [512], "cuda": [512, 1_048_576]}
PAUSE_SECONDS = {"cpu": 0.15, "cuda": 0.02}

LEGEND = """\
Sizes are features/hidden/layers. The time is the best of {rounds} interleaved turns,
and the spread is how far the median lies above it. The first call includes compilation;
for arrayflows' steps it is a whole fit. The rate counts 2 operations for each weight
and row, or 6 in a step. A ratio above 1 means that arrayflows is faster.
"""
COLUMNS = (
    *("Flow", "Work", "Rows", "Contender", "Parameters", "Time (ms)", "Spread"),
    *(
        "First call (s)",
        "GFLOP/s",
        "Against its framework's peers",
        "Against all peers",
    ),
)


def product_rate(dtype: str) -> float:
    """Operations a second in BLAS on all cores, which bounds any flow's."""
    matrix = np.ones((2048, 2048), dtype)
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))
    return 2 * len(matrix) ** 3 / seconds


def run(options: Namespace) -> None:
    """Print each case's rows as soon as it has been measured."""
    names = list(dict.fromkeys(options.only or [*BACKENDS[options.device], *PEERS]))
    print(LEGEND.format(rounds=options.rounds))
    if options.device == "cpu":
        rate = product_rate(options.dtype) / 1e9
        print(f"A large matrix product runs at {rate:.0f} GFLOP/s.\n")
    report.heading(*COLUMNS)
    cases = list(_cases(options))
    large = [case for case in cases if _fills_the_gpu(case)]
    if not large:
        _run_together(cases, names, options.rounds)
        return
    # Only the end of a process makes JAX give its memory back.
    small = [case for case in cases if case not in large]
    in_fresh_process(_run_together, small, names, options.rounds)
    _run_apart(large, names, options.rounds)


def _cases(options: Namespace) -> Iterator[Case]:
    device = options.device
    rows = options.rows or ROWS[device]
    step_rows = options.step_rows or STEP_ROWS[device]
    for shape in options.shapes:
        shape = replace(shape, bins=options.bins, flow=options.flow)
        shape = replace(shape, context=options.context, dtype=options.dtype)
        for work in options.work:
            for n in step_rows if work in STEPS else rows:
                yield Case(shape, work, n, device, options.steps)


def _fills_the_gpu(case: Case) -> bool:
    """Whether a peer may need so much memory that frameworks cannot share a card."""
    shape = case.shape
    layers_held = shape.layers if case.work in STEPS else 1
    width = shape.features * shape.bins + shape.hidden // 4
    return case.device == "cuda" and case.rows * width * layers_held > 5e8


def _run_together(cases: Sequence[Case], names: Sequence[str], rounds: int) -> None:
    for case in cases:
        print_rows(case, measure(case, names, rounds))


def _run_apart(cases: Sequence[Case], names: Sequence[str], rounds: int) -> None:
    """Give each framework the whole card, and interleave only its own contenders."""
    for case in cases:
        timings: dict[str, Timing] = {}
        for framework in dict.fromkeys(map(framework_of, names)):
            group = [name for name in names if framework_of(name) == framework]
            timings |= in_fresh_process(measure, case, group, rounds)
        print_rows(case, {name: timings[name] for name in names if name in timings})


def measure(case: Case, names: Sequence[str], rounds: int) -> dict[str, Timing]:
    """Time those of the named contenders that have the case's flow."""
    names = [name for name in names if suits(name, case.shape)]
    builders = {name: partial(contenders.build, name, case) for name in names}
    return interleave(builders, rounds, PAUSE_SECONDS[case.device])


def print_rows(case: Case, timings: dict[str, Timing]) -> None:
    """Print a row of ``COLUMNS`` for each contender."""
    operations = (6 if case.work in STEPS else 2) * case.rows
    peers = {n: t.best for n, t in timings.items() if n in PEERS and not t.failure}
    for name, timing in timings.items():
        label = name if name in PEERS else f"**arrayflows, {name}**"
        start = (case.shape.describe(), case.work, f"{case.rows:,}", label)
        if timing.failure:
            report.row(*start, "", timing.failure, *[""] * 5)
            continue
        rivals = {} if name in PEERS else peers
        report.row(
            *start,
            f"{timing.parameters:,}",
            report.figure(1000 * timing.best),
            f"+{timing.spread:.0%}",
            f"{timing.first_call:.2f}",
            report.figure(operations * timing.parameters / timing.best / 1e9),
            _ratio(timing, {n: t for n, t in rivals.items() if PEERS[n] == name}),
            _ratio(timing, rivals),
        )


def _ratio(ours: Timing, peers: dict[str, float]) -> str:
    if not peers:
        return ""
    fastest = min(peers, key=peers.__getitem__)
    return f"{peers[fastest] / ours.best:.2f}× {fastest}"
