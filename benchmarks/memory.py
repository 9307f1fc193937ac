"""Measure the memory that a call needs beyond its input and output (Linux only)."""

import gc
import re
import time
from argparse import Namespace
from itertools import product
from pathlib import Path

from . import contenders, report
from .cases import Case, Shape
from .processes import in_fresh_process

REFITS = 10_000


def run(options: Namespace) -> None:
    """Print one row for each flow and backend."""
    print("Peak resident memory of the first call, compilation included.\n")
    report.heading(
        "Flow", "Work", "Rows", "Backend", "Beyond input and output (MB)", "Seconds"
    )
    for shape, work in product(options.shapes, ("log_prob", "sample")):
        case = Case(shape, work, options.rows)
        for backend in options.only:
            extra, seconds = in_fresh_process(_measure, backend, case)
            cells = f"{extra / 1e6:,.0f}", report.figure(seconds)
            report.row(shape, work, f"{case.rows:,}", backend, *cells)
    print(f"\nResident memory while fitting, scoring and sampling {REFITS:,} times.\n")
    report.heading("Backend", "After a tenth (MB)", "At the end (MB)")
    for backend in options.only:
        sizes = in_fresh_process(_refit, backend)
        report.row(backend, *(f"{size / 1e6:,.1f}" for size in sizes))


def _refit(backend: str) -> list[int]:
    import arrayflows as af

    x, sizes = Case(Shape(2, 4, 1), "step", 16).data(), []
    for seed in range(1, REFITS + 1):
        flow = af.NSF(2, layers=1, hidden=(4,), seed=seed, backend=backend)
        flow, _ = af.fit(flow, x, epochs=1, validation=0, seed=seed, progress=False)
        flow.log_prob(flow.sample(1 + seed % 50, rng=seed))
        if seed in (REFITS // 10, REFITS):
            gc.collect()
            sizes.append(_bytes("VmRSS"))
    return sizes


def _measure(backend: str, case: Case) -> tuple[int, float]:
    job = contenders.build(backend, case)
    # Making the input may have needed a copy, which JAX frees in its own time.
    time.sleep(1)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before = _bytes("VmHWM")
    seconds = job.seconds()
    output = 4 * case.rows * (case.shape.features if case.work == "sample" else 1)
    return _bytes("VmHWM") - before - output, seconds


def _bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])
