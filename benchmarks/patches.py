"""Fit 8×8 patches of BSDS300 with estimate_density, and score the test patches."""

import time
from argparse import Namespace

import numpy as np

from . import report


def prepare(patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dequantise, subtract each patch's mean, and drop the pixel that the rest fix."""
    pixels = patches.reshape(len(patches), -1)
    values = (pixels + rng.random(pixels.shape)) / 256
    return (values - values.mean(axis=1, keepdims=True))[:, :-1].astype(np.float32)


def run(options: Namespace) -> None:
    """Print one row for each backend."""
    import arrayflows as af

    rng = np.random.default_rng(0)
    with np.load(options.file) as file:
        train, test = prepare(file["train"], rng), prepare(file["test"], rng)
    report.heading("Rows × columns", "Backend", "Seconds", "Mean test log-likelihood")
    for backend in options.only:
        start = time.perf_counter()
        flow = af.estimate_density(
            train,
            epochs=options.epochs,
            time_limit=options.seconds,
            backend=backend,
            progress=False,
        )
        seconds = time.perf_counter() - start
        score = np.asarray(flow.log_prob(test)).mean(dtype=np.float64)
        shape = "{:,} × {}".format(*train.shape)
        report.row(shape, backend, report.figure(seconds), f"{score:.2f}")
