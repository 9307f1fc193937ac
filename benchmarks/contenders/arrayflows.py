"""arrayflows on any backend, through its public calls alone."""

import math
import sys
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import arrayflows as af

from .. import frameworks
from ..cases import Case, Shape, target
from ..timing import Job

# A fit that is only timed need not be a good one.
warnings.filterwarnings("ignore", r"Only \d+ of \d+ draws are effective")

BATCHES_PER_EPOCH = 32
# Rows times parameters, summed over the steps of a fit that lasts about half a second.
FIT_SIZE = {"cpu": 1.5e10, "cuda": 2e11}


def job(case: Case, backend: str) -> Job:
    """Prepare the case. A step is a whole ``fit`` divided by its number of steps."""
    native = partial(frameworks.from_numpy, backend, device=case.device)
    wait = partial(frameworks.wait, backend, case.device)
    flow = perturbed(case, backend)
    size = sum(math.prod(array.shape) for array in af.parameters(flow).values())
    context = native(case.context())

    if case.work == "sample":
        return Job(partial(flow.sample, case.rows, context, rng=0), wait, size)
    if case.work == "log_prob":
        return Job(partial(flow.log_prob, native(case.data()), context), wait, size)

    affordable = round(FIT_SIZE[case.device] / (case.rows * size))
    steps = case.steps or min(max(affordable, 8), 256)
    options = {"batch_size": case.rows, "progress": False}
    if case.work == "elbo":
        density = sys.modules["jax"].jit(target) if backend == "jax" else target
        options |= {"context": context, "steps": steps, "draws": case.rows}
        fit = partial(af.fit_variational, flow, density, **options)
    else:
        epochs = math.ceil(steps / BATCHES_PER_EPOCH)
        steps -= steps % epochs
        whole = replace(case, rows=case.rows * steps // epochs)
        options |= {"context": native(whole.context()), "epochs": epochs}
        fit = partial(af.fit, flow, native(whole.data()), validation=0, **options)
    return Job(lambda: af.parameters(fit()[0]), wait, size, steps=steps)


def _hand_built(
    features: int, context: int, layers: int, bins: int, **rest: Any
) -> Any:
    """Couplings between permutations, from the parts that a user would take."""
    network = {"hidden": rest.pop("hidden"), "activation": rest.pop("activation")}
    mask, steps = af.masks.half(features), []
    spline = af.RationalQuadraticSpline.trainable(bins=bins)
    for seed in range(layers):
        conditioner = af.Conditioner.mlp(mask, spline, context, seed=seed, **network)
        steps += af.Coupling(mask, conditioner), af.Permute(range(features)[::-1])
    base = af.Repeat(af.Normal(af.Const(0.0), af.Const(1.0)), features)
    return af.Transformed(base, af.Chain(steps)).to(**rest)


BUILDERS = {
    "spline": af.NSF,
    "affine": af.RealNVP,
    "additive": af.NICE,
    "hand-built": _hand_built,
    "spline-autoregressive": partial(af.NSF, autoregressive=True),
    "affine-autoregressive": af.MAF,
    "inverse-autoregressive": af.IAF,
}


def build(shape: Shape, backend: str, device: str = "cpu") -> Any:
    """A new flow."""
    return BUILDERS[shape.flow](
        shape.features,
        shape.context,
        layers=shape.layers,
        hidden=(shape.hidden, shape.hidden),
        activation="relu",
        backend=backend,
        device=device,
        dtype=shape.dtype,
        **({"bins": shape.bins} if shape.spline else {}),
    )


def perturbed(case: Case, backend: str) -> Any:
    """A flow with perturbed parameters, because a new one is the identity."""
    flow = build(case.shape, backend, case.device)
    rng = np.random.default_rng(0)

    def perturb(array: Any) -> Any:
        noise = rng.normal(0, 0.02, tuple(array.shape)).astype(case.shape.dtype)
        return array + frameworks.from_numpy(backend, noise, case.device)

    parameters = af.parameters(flow)
    return af.with_parameters(flow, {k: perturb(v) for k, v in parameters.items()})
