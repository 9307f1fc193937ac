"""Time single bijections and distributions against torch.distributions and distrax."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import arrayflows as af

from . import report
from .timing import Job, interleave

FEATURES = 8
TRIL = np.tril(np.full((FEATURES, FEATURES), 0.1, "f4")) + np.eye(FEATURES, dtype="f4")
ORIGIN = np.zeros(FEATURES, "f4")
CENTRES = np.arange(4, dtype="f4")
KNOTS = np.random.default_rng(0).standard_normal(25).astype("f4")


def _ours() -> dict[str, Any]:
    return {
        "Affine": af.Affine(1.0, 2.0),
        "Tanh": af.Tanh(),
        "Sigmoid": af.Sigmoid(),
        "Spline": af.RationalQuadraticSpline(KNOTS, -3.0, 3.0),
        "TriangularLinear": af.TriangularLinear(TRIL),
        "Normal": af.Normal(1.0, 2.0),
        "StudentT": af.StudentT(4.0, 1.0, 2.0),
        "MultivariateNormal": af.MultivariateNormal(ORIGIN, TRIL),
        "Mixture": af.Mixture(af.Normal(CENTRES, 1.0)),
    }


def _torch() -> dict[str, Any]:
    import torch
    from torch import distributions as d

    one, two, centres = torch.tensor(1.0), torch.tensor(2.0), torch.tensor(CENTRES)
    return {
        "Affine": d.AffineTransform(one, two),
        "Tanh": d.TanhTransform(),
        "Sigmoid": d.SigmoidTransform(),
        "Normal": d.Normal(one, two),
        "StudentT": d.StudentT(4.0, one, two),
        "MultivariateNormal": d.MultivariateNormal(
            torch.tensor(ORIGIN), scale_tril=torch.tensor(TRIL)
        ),
        "Mixture": d.MixtureSameFamily(
            d.Categorical(torch.ones(4)), d.Normal(centres, one)
        ),
    }


def _distrax() -> dict[str, Any]:
    import distrax as d
    import jax.numpy as jnp

    origin, tril, centres, knots = map(jnp.asarray, (ORIGIN, TRIL, CENTRES, KNOTS))
    return {
        "Affine": d.ScalarAffine(1.0, 2.0),
        "Tanh": d.Tanh(),
        "Sigmoid": d.Sigmoid(),
        "Spline": d.RationalQuadraticSpline(knots, -3.0, 3.0),
        "TriangularLinear": d.TriangularLinear(tril),
        "Normal": d.Normal(1.0, 2.0),
        "MultivariateNormal": d.MultivariateNormalTri(origin, tril),
        "Mixture": d.MixtureSameFamily(
            d.Categorical(jnp.zeros(4)), d.Normal(centres, 1.0)
        ),
    }


def _call(part: Any) -> Callable[[Any], Any]:
    if hasattr(part, "log_prob"):
        return part.log_prob
    if hasattr(part, "forward_and_log_det"):
        return part.forward_and_log_det
    return lambda x: (y := part(x), part.log_abs_det_jacobian(x, y))


def _job(contender: str, part: Any, x: np.ndarray) -> Job:
    backend = af.get_backend(
        {"torch.distributions": "torch", "distrax": "jax"}.get(contender, contender)
    )
    if isinstance(part, af.Module):
        part = part.to(backend, dtype="float32")
    call, wait = _call(part), lambda result: result
    if backend.name == "jax":
        import jax

        call = jax.jit(call) if contender == "distrax" else call
        wait = jax.block_until_ready
    return Job(partial(call, backend.asarray(x)), wait, parameters=0)


def run(options: Namespace) -> None:
    """Print microseconds for `forward_and_log_det` or `log_prob`; distrax is jitted."""
    ours = _ours()
    tables = dict.fromkeys(options.only, ours)
    tables |= {"torch.distributions": _torch(), "distrax": _distrax()}
    report.heading("Part", "Entries", *(f"{name} (µs)" for name in tables))
    for name, part in ours.items():
        vector = getattr(part, "event_ndims", 0) or getattr(part, "event_shape", ())
        for entries in options.entries:
            x = np.random.default_rng(0).standard_normal(entries, np.float32)
            x = (
                x[: entries // FEATURES * FEATURES].reshape(-1, FEATURES)
                if vector
                else x
            )
            builders = {
                contender: partial(_job, contender, parts[name], x)
                for contender, parts in tables.items()
                if name in parts
            }
            timings = interleave(builders, options.rounds, pause=0.03)
            cells = {
                n: t.failure or report.figure(1e6 * t.best) for n, t in timings.items()
            }
            report.row(name, f"{entries:,}", *(cells.get(n, "") for n in tables))
