"""Estimate posteriors from simulations, and score them against reference samples.

The tasks and the score are those of Lueckmann et al. 2021, *Benchmarking
Simulation-Based Inference*. A C2ST of 0.5 is perfect.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import report


def two_moons(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A noisy half circle, placed alike by θ and by its mirror image."""
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    radius, (first, second) = rng.normal(0.1, 0.01, len(theta)), theta.T / np.sqrt(2)
    across = radius * np.cos(angle) + 0.25 - abs(first + second)
    return np.stack([across, radius * np.sin(angle) + second - first], axis=1)


def slcp(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Four draws from a bivariate normal whose five parameters θ sets."""
    deviations, covariance = theta[:, 2:4] ** 2, np.ones((len(theta), 2, 2))
    covariance[:, 0, 1] = covariance[:, 1, 0] = np.tanh(theta[:, 4])
    covariance *= deviations[:, :, None] * deviations[:, None, :]
    factor = np.linalg.cholesky(covariance + 1e-6 * np.eye(2))
    draws = theta[:, None, :2] + rng.normal(size=(len(theta), 4, 2)) @ factor.mT
    return draws.reshape(len(theta), 8)


class Task(NamedTuple):
    """A simulator whose parameters are uniform on (−reach, reach)."""

    simulate: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    parameters: int
    reach: float


TASKS = {"two_moons": Task(two_moons, 2, 1.0), "slcp": Task(slcp, 5, 3.0)}


def run(options: Namespace) -> None:
    """Print one row for each task and backend."""
    report.heading("Task", "Simulations", "Backend", "Seconds", "Mean C2ST", "Each")
    for name in options.tasks:
        for backend in options.only:
            _score(name, backend, options)


def _score(name: str, backend: str, options: Namespace) -> None:
    import arrayflows as af

    (simulate, size, reach), rng = TASKS[name], np.random.default_rng(0)
    with np.load(options.folder / f"{name}.npz") as file:
        cases = list(zip(file["observation"], file["reference_samples"], strict=True))
    theta = rng.uniform(-reach, reach, (options.simulations, size))
    x, bounds = simulate(theta, rng), dict.fromkeys(range(size), (-reach, reach))

    start = time.perf_counter()
    flow = af.estimate_density(
        theta, context=x, bounds=bounds, backend=backend, progress=False
    )
    seconds = time.perf_counter() - start
    scores = [
        c2st(reference, np.asarray(flow.sample(len(reference), observation, rng=0)))
        for observation, reference in cases[: options.observations]
    ]
    report.row(
        *(name, f"{options.simulations:,}", backend, report.figure(seconds)),
        *(f"{np.mean(scores):.3f}", " ".join(f"{score:.3f}" for score in scores)),
    )


def c2st(reference: np.ndarray, samples: np.ndarray) -> float:
    """The five-fold accuracy of a classifier at telling the two sets apart."""
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    points = (np.vstack([reference, samples]) - reference.mean(0)) / reference.std(0)
    labels = np.repeat([0, 1], [len(reference), len(samples)])
    hidden = (10 * points.shape[1],) * 2
    classifier = MLPClassifier(hidden, max_iter=10_000, random_state=1)
    folds = KFold(5, shuffle=True, random_state=1)
    return float(cross_val_score(classifier, points, labels, cv=folds).mean())
