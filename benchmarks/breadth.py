"""Time many kinds and odd sizes of flow, and rank them against their targets."""

from argparse import Namespace
from collections.abc import Iterator

from . import report
from .cases import STEPS, Case, Shape
from .contenders import BACKENDS, PEERS
from .flows import measure

# Each flow, the rows that it scores and draws, and the rows of a training batch.
FLOWS = [
    (Shape(2, 24, 3, 4), 300_007, 100),
    (Shape(5, 50, 4, 32, context=7), 3_333, 200),
    (Shape(17, 96, 6, 11), 10_001, 300),
    (Shape(13, 72, 4, 6, dtype="float64"), 777, 128),
    (Shape(1000, 200, 2, 5), 501, 64),
    (Shape(11, 80, 5, 10, "hand-built", context=3), 5_000, 1000),
    (Shape(1, 40, 3, 12, "spline-autoregressive", context=2), 20_000, 256),
    (Shape(33, 100, 3, 9, "spline-autoregressive", context=4), 700, 150),
    (Shape(3, 30, 6, flow="affine", context=2), 50_000, 90),
    (Shape(150, 300, 4, flow="affine"), 3_000, 400),
    (Shape(21, 90, 5, flow="affine", dtype="float64"), 2_500, 256),
    (Shape(19, 70, 4, flow="additive"), 9_000, 333),
    (Shape(37, 110, 4, flow="affine-autoregressive", context=5), 1_500, 200),
    (Shape(9, 60, 4, flow="inverse-autoregressive"), 4_000, 256),
]
VARIATIONAL = [Shape(10, 64, 5, flow="affine"), Shape(6, 48, 4, 8, context=2)]
ONE_ROW = [Shape(8, 64, 5), Shape(42, 128, 10), Shape(8, 64, 5, flow="affine")]

LEGEND = """\
Each ratio is to the fastest peer, of any framework for NumPy and else of the backend's
own. One row on NumPy is set against the torch peers. A bold ratio misses its target.
"""


def cases() -> Iterator[Case]:
    """Everything that is timed."""
    for shape, rows, batch in FLOWS:
        yield from (Case(shape, work, rows) for work in ("log_prob", "sample"))
        # An inverse autoregressive flow is for variational inference.
        yield Case(shape, "elbo" if shape.flow.startswith("inverse") else "step", batch)
    yield from (Case(shape, "elbo", 256) for shape in VARIATIONAL)
    yield from (Case(shape, "log_prob", 1) for shape in ONE_ROW)
    yield Case(ONE_ROW[0], "sample", 1)


def target(case: Case, backend: str) -> float:
    """The ratio that the project aims for."""
    shape = case.shape
    if case.rows == 1:
        ratios = 3, 2, 1
    elif case.work == "sample" and shape.autoregressive and shape.features >= 32:
        ratios = (20,) * 3 if shape.spline else (10,) * 3
    elif not shape.spline:
        ratios = 1, 1.3, 1
    else:
        ratios = (2, 2, 1.3) if case.work in STEPS else (3, 3, 2.5)
    return ratios[BACKENDS["cpu"].index(backend)]


def run(options: Namespace) -> None:
    """Print each case as it is measured, and then all of them, the worst first."""
    names = options.only or [*BACKENDS["cpu"], *PEERS]
    ours = [name for name in names if name not in PEERS]
    titles = "Flow", "Work", "Rows", "Best torch peer (ms)", "Best JAX peer (ms)", *ours
    print(LEGEND)
    report.heading(*titles)
    ranked = []
    for case in cases():
        if options.match in f"{case.shape.describe()} {case.work} {case.rows}":
            ranked.append(_row(case, names, ours, options.rounds))
            report.row(*ranked[-1][1])
    print()
    report.heading(*titles)
    for _, cells in sorted(ranked):
        report.row(*cells)


def _row(
    case: Case, names: list[str], ours: list[str], rounds: int
) -> tuple[float, list[str]]:
    """The least share of its target that a backend reaches, and the cells."""
    timings = measure(case, names, rounds)
    best = {name: t.best for name, t in timings.items() if not t.failure}
    cells = [case.shape.describe(), case.work, f"{case.rows:,}"]
    fastest = {}
    for framework in ("torch", "jax"):
        peers = [name for name in best if PEERS.get(name) == framework]
        name = min(peers, key=best.__getitem__, default=None)
        cells.append(f"{report.figure(1000 * best[name])}, {name}" if name else "")
        fastest |= {framework: best[name]} if name else {}
    shares = []
    for backend in ours:
        rival = "torch" if backend == "numpy" and case.rows == 1 else backend
        seconds = fastest.get(rival, min(fastest.values(), default=0))
        ratio = seconds / best[backend] if backend in best else 0
        shares.append(ratio / target(case, backend))
        text = timings[backend].failure or f"{ratio:.1f}×"
        cells.append(text if shares[-1] >= 1 else f"**{text}**")
    return min(shares, default=0), cells
