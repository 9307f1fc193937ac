"""Fit tables with estimate_density's defaults, and score the held-out rows."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from . import frameworks, report
from .contenders import BACKENDS
from .processes import in_fresh_process


def run(options: Namespace) -> None:
    """Print one row for each table and backend."""
    print("Each fit runs in a fresh process, and its time includes compilation.\n")
    report.heading(
        *("Table", "Training rows × columns", "Backend", "Seconds"),
        *("Mean test log-likelihood", "Largest difference after `.to`"),
    )
    for path in sorted(options.folder.glob("*.npz")):
        for backend in options.only:
            in_fresh_process(_score, path, backend)


def _score(path: Path, backend: str) -> None:
    import arrayflows as af

    with np.load(path) as table:
        train, test = table["train"], table["test"]

    def log_density(flow: Any) -> np.ndarray:
        return np.asarray(flow.log_prob(test)).astype(np.float64)

    af.get_backend(backend)  # importing the framework is no part of the fit
    start = time.perf_counter()
    flow = af.estimate_density(train, backend=backend, progress=False)
    frameworks.wait(backend, "cpu", af.parameters(flow))
    seconds = time.perf_counter() - start

    scores = log_density(flow)
    differences = [
        f"{other} {_largest_difference(scores, log_density(flow.to(other))):.1e}"
        for other in BACKENDS["cpu"]
        if other != backend and other in af.available_backends()
    ]
    report.row(
        *(path.stem, "{:,} × {}".format(*train.shape), backend),
        *(report.figure(seconds), f"{scores.mean():.3f}", ", ".join(differences)),
    )


def _largest_difference(a: np.ndarray, b: np.ndarray) -> float:
    unequal = a != b  # leaves out rows that both put outside the support
    return float(np.abs(a[unequal] - b[unequal]).max(initial=0))
