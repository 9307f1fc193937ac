"""Fit generated tables with estimate_density's defaults, and compare with the truth."""

import time
from argparse import Namespace
from collections.abc import Callable

import numpy as np
from scipy import special, stats

from . import report

TEST_ROWS = 20_000

# Rows, and the true log-density of each.
Draws = tuple[np.ndarray, np.ndarray]


def gaussian(rows: int, columns: int, rng: np.random.Generator) -> Draws:
    """Five common factors and noise."""
    loadings = rng.normal(size=(columns, 5))
    truth = stats.multivariate_normal(cov=loadings @ loadings.T + np.eye(columns))
    x = truth.rvs(rows, random_state=rng)
    return x, truth.logpdf(x)


def student(rows: int, columns: int, rng: np.random.Generator) -> Draws:
    """Student's t with 3 degrees of freedom, whose neighbours are correlated."""
    apart = abs(np.arange(columns) - np.arange(columns)[:, None])
    truth = stats.multivariate_t(shape=0.8**apart, df=3)
    x = truth.rvs(rows, random_state=rng)
    return x, truth.logpdf(x)


def clusters(rows: int, columns: int, rng: np.random.Generator) -> Draws:
    """Eight equally likely Gaussians, each with its own mean and widths."""
    means, widths = rng.normal(0, 3, (8, columns)), rng.uniform(0.3, 1, (8, columns))
    own = rng.integers(8, size=rows)
    x = rng.normal(means[own], widths[own])
    each = [stats.norm.logpdf(x, means[k], widths[k]).sum(axis=1) for k in range(8)]
    return x, special.logsumexp(each, axis=0, b=1 / 8)


def bananas(rows: int, columns: int, rng: np.random.Generator) -> Draws:
    """Pairs of columns, the second of which lies near the square of the first."""
    noise = rng.normal(size=(rows, columns))
    x = noise.copy()
    x[:, 1::2] = noise[:, ::2] ** 2 + noise[:, 1::2] / 2
    return x, stats.norm.logpdf(noise).sum(axis=1) + columns / 2 * np.log(2)


def waves(rows: int, columns: int, rng: np.random.Generator) -> Draws:
    """A chain, in which each column sets the mean and the width of the next."""
    x, density, last = np.empty((rows, columns)), np.zeros(rows), np.zeros(rows)
    for column in range(columns):
        step = stats.norm(2 * np.sin(2 * last), 0.5 * np.exp(np.cos(last) / 2))
        x[:, column] = last = step.rvs(random_state=rng)
        density += step.logpdf(last)
    return x, density


TABLES: list[tuple[Callable[..., Draws], int, int]] = [
    (clusters, 200, 1),
    (gaussian, 200, 100),
    (clusters, 500, 4),
    (bananas, 1000, 10),
    (student, 3000, 20),
    (clusters, 5000, 30),
    (waves, 10_000, 100),
    (waves, 1_000_000, 4),
]


def run(options: Namespace) -> None:
    """Print one row for each table and backend."""
    import arrayflows as af

    print("Each score is in nats below the true density, on fresh rows.\n")
    report.heading(
        *("Table", "Rows × columns", "Backend", "Seconds", "estimate_density"),
        *("Shrunk Gaussian", "Gaussian mixture"),
    )
    for draw, rows, columns in TABLES:
        x, density = draw(rows + TEST_ROWS, columns, np.random.default_rng(0))
        train, test, truth = x[:rows], x[rows:], density[rows:].mean()
        peers = [peer(train, test) for peer in (shrunk_gaussian, gaussian_mixture)]
        for backend in options.only:
            start = time.perf_counter()
            flow = af.estimate_density(train, backend=backend, progress=False)
            seconds = time.perf_counter() - start
            own = np.asarray(flow.log_prob(test)).mean(dtype=np.float64)
            report.row(
                *(draw.__name__, f"{rows:,} × {columns}", backend),
                report.figure(seconds),
                *[f"{truth - score:.3f}" for score in (own, *peers)],
            )


def shrunk_gaussian(train: np.ndarray, test: np.ndarray) -> float:
    """The mean test log-likelihood with Ledoit and Wolf's covariance."""
    from sklearn.covariance import LedoitWolf

    return float(LedoitWolf().fit(train).score(test))


def gaussian_mixture(train: np.ndarray, test: np.ndarray) -> float:
    """Likewise for a mixture, whose size is chosen on a tenth of up to 30,000 rows."""
    from sklearn.mixture import GaussianMixture

    train = train[:30_000]
    held, rest = np.split(train, [len(train) // 10])
    best = GaussianMixture(random_state=0).fit(rest)
    for size in (2, 4, 8, 16, 32, 64):
        larger = GaussianMixture(size, random_state=0).fit(rest)
        if larger.score(held) < best.score(held):
            break
        best = larger
    return float(best.fit(train).score(test))
