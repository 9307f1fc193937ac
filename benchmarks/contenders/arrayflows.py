"""arrayflows on any backend, through its public calls alone."""

import math
from functools import partial
from typing import Any

import numpy as np

import arrayflows as af

from .. import frameworks
from ..cases import Case
from ..timing import Job

BATCHES_PER_EPOCH = 32
# Rows times parameters, summed over the steps of a fit that lasts about half a second.
FIT_SIZE = {"cpu": 1.5e10, "cuda": 2e11}


def job(case: Case, backend: str) -> Job:
    """Prepare the case. A step is a whole ``fit`` divided by its number of steps."""
    native = partial(frameworks.from_numpy, backend, device=case.device)
    wait = partial(frameworks.wait, backend, case.device)
    flow = _flow(case, backend)
    size = sum(math.prod(array.shape) for array in af.parameters(flow).values())

    if case.work == "sample":
        return Job(partial(flow.sample, case.rows, rng=0), wait, size)
    if case.work == "log_prob":
        return Job(partial(flow.log_prob, native(case.data())), wait, size)

    affordable = round(FIT_SIZE[case.device] / (case.rows * size))
    steps = case.steps or min(max(affordable, 4), 256)
    epochs = math.ceil(steps / BATCHES_PER_EPOCH)
    batches = steps // epochs
    x = native(np.tile(case.data(), (batches, 1)))

    def fit() -> object:
        fitted, _ = af.fit(
            flow, x, batch_size=case.rows, epochs=epochs, validation=0, progress=False
        )
        return af.parameters(fitted)

    return Job(fit, wait, size, steps=epochs * batches)


def _flow(case: Case, backend: str) -> Any:
    """A flow with perturbed parameters, because a new one is the identity."""
    shape = case.shape
    if shape.affine:
        build: Any = af.MAF if shape.autoregressive else af.RealNVP
    else:
        build = partial(af.NSF, bins=shape.bins, autoregressive=shape.autoregressive)
    flow = build(
        shape.features,
        layers=shape.layers,
        hidden=(shape.hidden, shape.hidden),
        activation="relu",
        backend=backend,
        device=case.device,
    )
    rng = np.random.default_rng(0)

    def perturb(array: Any) -> Any:
        noise = rng.normal(0, 0.02, tuple(array.shape)).astype(np.float32)
        return array + frameworks.from_numpy(backend, noise, case.device)

    parameters = af.parameters(flow)
    return af.with_parameters(flow, {k: perturb(v) for k, v in parameters.items()})
