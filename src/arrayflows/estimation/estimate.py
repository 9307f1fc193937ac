"""`estimate_density`."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.backend import Backend, backend_of, get_backend, is_array
from arrayflows.estimation.estimator import Estimator
from arrayflows.estimation.flows import Ensemble, EstimatedFlow
from arrayflows.estimation.rule import plan_for
from arrayflows.estimation.survey import effective_rows
from arrayflows.estimation.table import open_table
from arrayflows.params import Const
from arrayflows.training.data import first_batch
from arrayflows.training.rows import Rows
from arrayflows.tree import Module


def estimate_density(
    x: Any,
    *,
    context: Any = None,
    weights: Any = None,
    bounds: Any = None,
    periodic: Any = None,
    ensemble: int = 1,
    embedding: Module | None = None,
    layers: int | None = None,
    hidden: Sequence[int] | None = None,
    epochs: int | None = None,
    time_limit: float | None = None,
    backend: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> EstimatedFlow | Ensemble:
    """Fit an autoregressive spline flow to a table, choosing every setting.

    Its densities and samples are in the data's own units, and in its precision.

    Args:
        x: Shape `(rows, columns)` or `(rows,)`, in any form that `fit` takes.
        context: Shape `(rows, C)`, to estimate p(x | context).
        weights: Shape `(rows,)`, not negative.
        bounds: Maps a column, by position or name, to `(low, high)`, with None for an
            open end. The density is zero beyond them.
        periodic: Likewise, for columns whose two ends are the same point.
        ensemble: With more than 1, fit that many flows and return their mixture.
        embedding: A module from `(rows, C)` to `(rows, width)`, such as an `MLP`. It
            takes the standardised context, and trains with the flow.
        layers, hidden, epochs: As for `NSF` and `fit`. Chosen by default.
        time_limit: Stop after about this many seconds in all.
        backend: Where to fit; by default the data's, or else the default backend.
        seed: For the initial weights, the held-out rows, the shuffling and the noise.
        progress: Whether to show a progress bar.

    >>> x = np.random.default_rng(0).exponential(1000.0, size=(200, 2))
    >>> flow = af.estimate_density(x, bounds={0: (0, None)}, epochs=20, progress=False)
    >>> bool(flow.sample(1000, rng=0)[:, 0].min() >= 0), float(flow.log_prob([-1, 5]))
    (True, -inf)
    """
    started, given = time.monotonic(), Rows(x, context, weights)
    count, seed = checks.count(ensemble, "ensemble"), checks.count(seed, "seed", 0)
    seconds = math.inf
    if time_limit is not None:
        seconds = checks.positive(time_limit, "time_limit")
    target, device = _place(first_batch(given, 1), backend)
    with target.current(device):
        table = open_table(given, bounds, periodic)
    form = table.data.form
    embedding = _checked_embedding(embedding, form.context_size)
    plan = plan_for(effective_rows(table.data), form.shape[0], form.context_size or 0)
    if table.periodic.all():  # angles have no masked networks to drop units of
        plan = plan._replace(dropout=0.0)
    if layers is not None:
        plan = plan._replace(layers=checks.count(layers, "layers"))
    if hidden is not None:
        plan = plan._replace(hidden=checks.counts(hidden, "hidden"))

    estimator = Estimator(table, given, plan, embedding, target, device)
    seeds, members = np.random.default_rng(seed).integers(2**31, size=count), []
    for index, own in enumerate(seeds.tolist()):
        now = time.monotonic()
        deadline = now + (started + seconds - now) / (count - index)
        with target.current(device):
            members.append(estimator.fitted(own, epochs, deadline, progress))
    if count == 1:
        return members[0]
    return Ensemble(
        tuple(members), Const(target.asarray(np.ones(count, np.float32), device))
    )


def _checked_embedding(embedding: Any, context_size: int | None) -> Module | None:
    if embedding is None:
        return None
    if not (isinstance(embedding, Module) and callable(embedding)):
        raise TypeError(
            f"embedding must be a callable af.Module, such as af.MLP, so that it "
            f"can be trained and saved, not {type(embedding).__name__}."
        )
    if not context_size:
        raise ValueError(
            "embedding is for a context, but there is none. Pass context=."
        )
    return embedding.to("numpy", dtype="float32")


def _place(first: Rows, backend: Any) -> tuple[Backend, str | None]:
    """The backend to fit on, and the data's device if it has it."""
    native = [x for x in first[:2] if is_array(x) and not isinstance(x, np.ndarray)]
    target = get_backend(native[0] if native and backend is None else backend)
    devices = [backend_of(x).device_of(x) for x in native]
    return target, next((each for each in devices if each in target.devices()), None)
