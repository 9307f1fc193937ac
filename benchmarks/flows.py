"""Time coupling and autoregressive flows against their peers."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from . import contenders, report
from .cases import Case
from .contenders import BACKENDS, COUPLING_ONLY, PEERS, framework_of
from .processes import in_fresh_process
from .timing import Timing, interleave

ROWS = {"cpu": [32_768], "cuda": [512, 1_048_576]}
STEP_ROWS = {"cpu": [512], "cuda": [512, 1_048_576]}
PAUSE_SECONDS = {"cpu": 0.15, "cuda": 0.02}

LEGEND = """\
Flows are {flow}, as features/hidden/layers, in float32. The time is the best
of {rounds} interleaved turns, and the spread is how far the median lies above it. The
first call includes compilation; for arrayflows' step it is a whole `fit`. A ratio
above 1 means that arrayflows is faster than the peer named.
"""


def run(options: Namespace) -> None:
    """Print each case's rows as soon as it has been measured."""
    names = list(dict.fromkeys(options.only or [*BACKENDS[options.device], *PEERS]))
    if options.flow.endswith("autoregressive"):
        names = [name for name in names if name not in COUPLING_ONLY]
    bins = f" with {options.bins} bins" if options.flow.startswith("spline") else ""
    print(LEGEND.format(flow=options.flow + bins, rounds=options.rounds))
    report.heading(
        *("Flow", "Work", "Rows", "Contender", "Parameters", "Time (ms)", "Spread"),
        *("First call (s)", "Against its framework's peers", "Against all peers"),
    )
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
        for work in options.work:
            for n in step_rows if work == "step" else rows:
                yield Case(shape, work, n, device, options.steps)


def _fills_the_gpu(case: Case) -> bool:
    """Whether a peer may need so much memory that frameworks cannot share a card."""
    shape = case.shape
    layers_held = shape.layers if case.work == "step" else 1
    width = shape.features * shape.bins + shape.hidden // 4
    return case.device == "cuda" and case.rows * width * layers_held > 5e8


def _run_together(cases: Sequence[Case], names: Sequence[str], rounds: int) -> None:
    for case in cases:
        _print(case, _measure(case, names, rounds))


def _run_apart(cases: Sequence[Case], names: Sequence[str], rounds: int) -> None:
    """Give each framework the whole card, and interleave only its own contenders."""
    for case in cases:
        timings: dict[str, Timing] = {}
        for framework in dict.fromkeys(map(framework_of, names)):
            group = [name for name in names if framework_of(name) == framework]
            timings |= in_fresh_process(_measure, case, group, rounds)
        _print(case, {name: timings[name] for name in names})


def _measure(case: Case, names: Sequence[str], rounds: int) -> dict[str, Timing]:
    builders = {name: partial(contenders.build, name, case) for name in names}
    return interleave(builders, rounds, PAUSE_SECONDS[case.device])


def _print(case: Case, timings: dict[str, Timing]) -> None:
    peers = {n: t.best for n, t in timings.items() if n in PEERS and not t.failure}
    for name, timing in timings.items():
        label = name if name in PEERS else f"**arrayflows, {name}**"
        start = (case.shape, case.work, f"{case.rows:,}", label)
        if timing.failure:
            report.row(*start, "", timing.failure, "", "", "", "")
            continue
        rivals = {} if name in PEERS else peers
        report.row(
            *start,
            f"{timing.parameters:,}",
            report.figure(1000 * timing.best),
            f"+{timing.spread:.0%}",
            f"{timing.first_call:.2f}",
            _ratio(timing, {n: t for n, t in rivals.items() if PEERS[n] == name}),
            _ratio(timing, rivals),
        )


def _ratio(ours: Timing, peers: dict[str, float]) -> str:
    if not peers:
        return ""
    fastest = min(peers, key=peers.__getitem__)
    return f"{peers[fastest] / ours.best:.2f}× {fastest}"
