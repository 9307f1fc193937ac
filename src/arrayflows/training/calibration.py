"""Setting a new flow's units, and layers such as ActNorm, from the first rows.

Such a flow has a property `needs_units`, and a method `in_units(x, context)`, for the
moments of each. Such a layer has a property `needs_calibration`, and a method
`calibrated(mean, spread, inverse)`, for those of its input. Both return a replacement.
"""

from typing import Any, TypeVar

import numpy as np

from arrayflows.backend import Array
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import to_host, transfer
from arrayflows.bijections import Affine, Bijection
from arrayflows.distributions.base import Distribution
from arrayflows.params import parameters
from arrayflows.placement import home_of
from arrayflows.structure import flatten
from arrayflows.training.batches import Source
from arrayflows.training.rows import Rows, workplace
from arrayflows.tree import substitute, walk

D = TypeVar("D", bound=Distribution)
Moments = tuple[np.ndarray, np.ndarray]  # the mean and the standard deviation

# Units come from at least this many rows, however small the batches are.
UNIT_ROWS = 200
# This share of them at each end is pulled in first, so that no outlier sets a unit.
STRAY = 0.02
# This share of them, the heaviest, count alike, so that no weight sets one either.
HEAVY = 0.1
# Training soon learns a mean up to this size, and a spread between these two.
REACH, FINEST = 3.0, 0.1


def calibrate(flow: D, source: Source, group: Group) -> D:
    """Set whatever asks for it, each part after those that the data meets first."""
    return _with_layers_set(_with_units_set(flow, source, group), source, group)


def is_untrained(layer: Bijection) -> bool:
    """Whether a layer is an `Affine` whose shift and scale are yet to be learned."""
    own = parameters(layer) if isinstance(layer, Affine) else {}
    trainable = own.keys() == {"shift", "scale.log"}
    return trainable and not any(to_host(x).any() for x in own.values())


def units_for(mean: np.ndarray, spread: np.ndarray) -> Moments:
    """The moments of the entries that are far from standard; 0 and 1 for the rest."""
    far = (abs(mean) > REACH) | (spread > REACH) | (spread < FINEST)
    return np.where(far, mean, 0.0), np.where(far, spread, 1.0)


def even_rows(source: Source) -> Rows:
    """The first rows on the host, drawn again in proportion to their weights."""
    rows = _first_rows(source, UNIT_ROWS)
    weights = np.asarray(rows.weights, np.float64)
    total = weights.clip(max=np.quantile(weights, 1 - HEAVY, method="lower")).cumsum()
    marks = (np.arange(rows.length) + 0.5) * total[-1] / rows.length
    return rows._replace(weights=None).take(np.searchsorted(total, marks))


def bulk_moments(table: np.ndarray, group: Group) -> Moments:
    """The moments of each column, with its outliers pulled in."""
    x, stray = np.sort(table, axis=0), int(STRAY * len(table))
    return _plain_moments(x.clip(x[stray], x[-1 - stray]), group)


def _with_units_set(flow: Any, source: Source, group: Group) -> Any:
    if not getattr(flow, "needs_units", False):
        return flow
    x, context, _ = even_rows(source).map(lambda table: bulk_moments(table, group))
    return flow.in_units(x, context)


def _with_layers_set(flow: D, source: Source, group: Group) -> D:
    paths = {path for path, node in walk(flow) if _needs_calibration(node)}
    if not paths:
        return flow
    # One pass is not worth compiling, and NumPy is the quickest to make it as written.
    home = home_of(flow)
    backend, device = home if flatten(flow).structure.opaque else workplace(*home)
    moved = flow.to(backend, device=device)
    probes = {path: _Probe(node, group) for path, node in walk(moved) if path in paths}
    x, context, _ = _first_rows(source, 1).map(lambda x: transfer(x, backend, device))
    backend.call(substitute(moved, probes.get).log_density, x, context)
    layers = {
        path: probe.layer.to(home.backend, device=home.device)
        for path, probe in probes.items()
    }
    return substitute(flow, layers.get)


def _needs_calibration(node: Any) -> bool:
    return getattr(node, "needs_calibration", False)


class _Probe:
    """Stands in for a layer, and calibrates it on the input that reaches it."""

    def __init__(self, layer: Any, group: Group) -> None:
        self.layer, self._group = layer, group

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        moments = _plain_moments(x, self._group)
        self.layer = self.layer.calibrated(*moments, inverse=False)
        return self.layer.push(x, context)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        moments = _plain_moments(y, self._group)
        self.layer = self.layer.calibrated(*moments, inverse=True)
        return self.layer.pull(y, context)


def _first_rows(source: Source, least: int) -> Rows:
    """Whole batches on the host, less the rows of no weight that fill them up."""
    parts = []
    for batch in source.epoch(0):
        rows = Rows(*batch).map(to_host)
        parts.append(rows.take(np.flatnonzero(to_host(rows.weights))))
        if sum(part.length for part in parts) >= least:
            break
    return Rows.joined(parts)


def _plain_moments(x: Array, group: Group) -> Moments:
    """The mean and standard deviation of each entry of the last axis.

    An entry that is constant but for rounding has a spread of 1.
    """

    def average(values: np.ndarray) -> np.ndarray:
        return group.gather(values.mean(axis=0)).mean(axis=0)

    given = to_host(x)
    rows = given.reshape(-1, given.shape[-1]).astype(np.float64)
    mean = average(rows)
    mean += average(rows - mean)  # what rounding lost
    spread = np.sqrt(average((rows - mean) ** 2))
    noise = 4 * np.finfo(given.dtype).eps * np.abs(mean)
    return mean, np.where(spread > noise, spread, 1.0)
