"""Fitting one flow to a table: hold rows out, build, train, and finish on all rows."""

import math
import time
from typing import Any

from arrayflows.backend import Backend, backend_of, use_backend
from arrayflows.backend.transfer import to_host
from arrayflows.estimation.architecture import Builder
from arrayflows.estimation.flows import EstimatedFlow
from arrayflows.estimation.noise import jitter_of
from arrayflows.estimation.rule import Plan
from arrayflows.estimation.survey import hold_out, sample_of, spreads_of
from arrayflows.estimation.table import Table
from arrayflows.training import fit
from arrayflows.training.data import Data
from arrayflows.training.frames import with_names
from arrayflows.training.rows import Rows
from arrayflows.tree import Module


class Estimator:
    """Makes the flows of one estimate. `given` is the table as the user passed it."""

    def __init__(
        self,
        table: Table,
        given: Rows,
        plan: Plan,
        embedding: Module | None,
        backend: Backend,
        device: str | None,
    ) -> None:
        self._table, self._given, self._plan = table, given, plan
        self._embedding, self._backend, self._device = embedding, backend, device
        sample = sample_of(table.data)
        self._jitter = jitter_of(
            sample.distinct, spreads_of(sample.x), table.ends, table.periodic
        )

    def fitted(
        self, seed: int, epochs: int | None, deadline: float, progress: bool
    ) -> EstimatedFlow:
        """Return a trained flow, by about `deadline` on the monotonic clock."""
        data = self._table.data
        finish = 0.0 if data.whole is None else self._plan.finish
        train, validation = self._split(seed)
        options = self._plan.options(train.summary.rows, epochs)
        options |= {"seed": seed, "progress": progress}
        flow, history = fit(
            self._untrained(train, seed),
            **self._rows(train)._asdict(),
            **options,
            validation=validation,
            time_limit=_seconds_to(deadline) / (1 + finish),
        )
        if not finish or history.stopped in ("interrupted", "diverged"):
            return flow
        # The held-out rows have told how long to train, and can now be learned from.
        if not history.best_epoch:
            return self._untrained(data, seed)
        options["epochs"] = math.ceil(finish * history.best_epoch)
        options["learning_rate"] /= 3
        rows = self._rows(data)
        return fit(
            flow,
            **rows._asdict(),
            **options,
            validation=rows,  # so that steps which only do harm are undone
            time_limit=_seconds_to(deadline),
        )[0]

    def _split(self, seed: int) -> tuple[Data, Any]:
        """The data to train on, and the `validation` of `fit`."""
        data, jitter, share = self._table.data, self._jitter, self._plan.held_out
        if data.whole is None:
            # `fit` splits a stream by its values, which could hide a whole point mass.
            return data, 0 if jitter and jitter.covers_all() else share
        on_grids = jitter is not None and bool(jitter.steps.all())
        train, held = hold_out(data, share, seed, on_grids)
        return train, self._rows(held)

    def _untrained(self, data: Data, seed: int) -> EstimatedFlow:
        with use_backend("numpy"):
            builder = Builder(self._table, sample_of(data), self._plan, seed)
            flow = builder.flow(self._jitter, self._embedding)
        flow = with_names(flow, data.form.columns, data.form.context_columns)
        return flow.to(self._backend, device=self._device)

    def _rows(self, data: Data) -> Rows:
        """The data in a form that `fit` takes, for a flow on this backend."""
        if data.whole is None:
            return self._given
        return data.whole.map(
            lambda x: x if backend_of(x) is self._backend else to_host(x)
        )


def _seconds_to(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-3)
