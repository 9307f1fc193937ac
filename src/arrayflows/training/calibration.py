"""Setting layers such as ActNorm from the first batch.

Such a layer has a property `needs_calibration`, and a method `calibrated(x, inverse,
average)` that returns its replacement. `average` takes a mean over the processes.
"""

from typing import Any, TypeVar

import numpy as np

from arrayflows.backend import Array
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import transfer
from arrayflows.distributions.base import Distribution
from arrayflows.placement import home_of
from arrayflows.training.batches import Source
from arrayflows.training.rows import Rows, to_host, workplace
from arrayflows.tree import flatten, substitute, walk

D = TypeVar("D", bound=Distribution)


class _Probe:
    """Stands in for a layer, and calibrates it on the input that reaches it."""

    def __init__(self, layer: Any, group: Group) -> None:
        self.layer, self._group = layer, group

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        self.layer = self.layer.calibrated(x, False, self._average)
        return self.layer.push(x, context)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        self.layer = self.layer.calibrated(y, True, self._average)
        return self.layer.pull(y, context)

    def _average(self, values: np.ndarray) -> np.ndarray:
        return self._group.gather(values).mean(axis=0)


def calibrate(flow: D, source: Source, group: Group) -> D:
    """Set every layer that asks for it, each after those that the data meets first."""
    paths = {path for path, node in walk(flow) if _needs_calibration(node)}
    if not paths:
        return flow
    # One pass is not worth compiling, and NumPy is the quickest to make it as written.
    home = home_of(flow)
    backend, device = home if flatten(flow).structure.opaque else workplace(*home)
    moved = flow.to(backend, device=device)
    probes = {path: _Probe(node, group) for path, node in walk(moved) if path in paths}
    batch = Rows(*next(source.epoch(0))).map(lambda x: transfer(x, backend, device))
    # A batch is filled up with copies of one row, which have no weight.
    x, context, _ = batch.take(np.flatnonzero(to_host(batch.weights)))
    backend.call(substitute(moved, probes.get).log_density, x, context)
    layers = {
        path: probe.layer.to(home.backend, device=home.device)
        for path, probe in probes.items()
    }
    return substitute(flow, layers.get)


def _needs_calibration(node: Any) -> bool:
    return getattr(node, "needs_calibration", False)
