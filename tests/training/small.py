"""One small flow and one small table, so that the tests share compiled steps."""

import numpy as np
from helpers import host

import arrayflows as af


def small_flow(context=0, **options):
    return af.RealNVP(2, context, layers=2, hidden=(8,), **options)


def table(rows=200, seed=0):
    a, b = np.random.default_rng(seed).normal(size=(2, rows))
    return np.stack([a + 1, a * a + 0.5 * b], axis=1)


def fit(flow, x, **options):
    return af.fit(flow, x, **{"epochs": 2, "progress": False} | options)


def weights_of(flow):
    return np.concatenate([host(x).ravel() for x in af.parameters(flow).values()])
