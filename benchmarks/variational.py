"""Recover known evidences in ten dimensions with fit_variational's defaults."""

import math
import time
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

from . import report
from .processes import in_fresh_process

FEATURES, CORRELATION = 10, 0.9
STANDARD = FEATURES / 2 * math.log(2 * math.pi)


def _funnel(xp: Any, x: Any) -> Any:
    """v ~ N(0, 3²), and the rest are N(0, eᵛ)."""
    v, squares = x[:, 0], xp.sum(x[:, 1:] ** 2, axis=1)
    return -(v**2) / 18 - (squares * xp.exp(-v) + (FEATURES - 1) * v) / 2


def _gaussian(xp: Any, x: Any) -> Any:
    """Unit variances, and a correlation of 0.9 to the power |i − j|."""
    steps = x[:, 1:] - CORRELATION * x[:, :-1]
    return -(x[:, 0] ** 2 + xp.sum(steps**2, axis=1) / (1 - CORRELATION**2)) / 2


TARGETS = {
    "funnel": (_funnel, STANDARD + math.log(3)),
    "Gaussian": (
        _gaussian,
        STANDARD + (FEATURES - 1) / 2 * np.log1p(-(CORRELATION**2)),
    ),
}


def run(options: Namespace) -> None:
    """Print one row for each target and backend."""
    print(
        f"RealNVP({FEATURES}). Each fit runs in a fresh process, and its time includes "
        "compilation. Estimates are less the true log evidence.\n"
    )
    report.heading(
        "Target", "Backend", "Seconds", "ELBO", "Log evidence", "Effective draws"
    )
    for target in TARGETS:
        for backend in options.only:
            in_fresh_process(_score, target, backend)


def _score(target: str, backend: str) -> None:
    import arrayflows as af

    (function, truth), xp = TARGETS[target], af.get_backend(backend).xp
    log_density = partial(function, xp)
    if backend == "jax":
        import jax

        log_density = jax.jit(log_density)
    flow, start = af.RealNVP(FEATURES, backend=backend), time.perf_counter()
    _, history = af.fit_variational(flow, log_density, progress=False)
    report.row(
        *(target, backend, report.figure(time.perf_counter() - start)),
        f"{history.elbo - truth:+.3f}",
        f"{history.log_evidence - truth:+.4f} ± {history.log_evidence_error:.4f}",
        f"{history.effective_sample_size / history.draws:.0%}",
    )
