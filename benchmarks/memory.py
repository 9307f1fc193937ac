"""Measure the memory that a call needs beyond its input and output (Linux only)."""

import gc
import re
import time
from argparse import Namespace
from itertools import product
from pathlib import Path

from . import contenders, report
from .cases import Case
from .processes import in_fresh_process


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


def _measure(backend: str, case: Case) -> tuple[int, float]:
    job = contenders.build(backend, case)
    # Making the input may have needed a copy, which JAX frees in its own time.
    time.sleep(1)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_bytes()
    seconds = job.seconds()
    output = 4 * case.rows * (case.shape.features if case.work == "sample" else 1)
    return _peak_bytes() - before - output, seconds


def _peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])
