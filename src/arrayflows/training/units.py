"""Starting a distribution's ends at its data, and training them in the data's units.

Adam moves a weight by about the learning rate in a step. It would never reach a
location of 1000, nor settle on one among data that spans a millionth.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of, is_array
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import dtype_name, to_host, transfer
from arrayflows.bijections.operators import PositiveDiagonal
from arrayflows.distributions.base import Distribution
from arrayflows.params import Const, Positive, parameters
from arrayflows.training.batches import Source
from arrayflows.training.calibration import REACH, bulk_moments, even_rows, units_for
from arrayflows.training.ends import End, ends_of
from arrayflows.training.rows import Rows
from arrayflows.tree import Wrapped, stored, substitute, walk

D = TypeVar("D", bound=Distribution)
Map = tuple[np.ndarray, np.ndarray]  # u ↦ shift + factor · u
Fields = dict[str, Any]  # every node of a flow, by its dotted path


class InUnits(Wrapped):
    """The parameter shift + factor · standard. It lasts only as long as a fit."""

    standard: Array
    shift: Array
    factor: Array

    @property
    def value(self) -> Array:
        """The parameter in the data's units."""
        return self.shift + self.factor * self.standard


class _Moments(NamedTuple):
    """Those of the data that reaches an end, and those that it gives standard noise."""

    mean: np.ndarray
    spread: np.ndarray
    own_mean: np.ndarray
    own_variance: np.ndarray


def in_units(flow: D, source: Source, group: Group) -> D:
    """Return the flow to train. `out_of_units` gives it back its own structure."""
    if not (ends := list(ends_of(flow))):
        return flow
    rows, fields = even_rows(source), dict(walk(flow))
    moves, units = dict[str, Map](), dict[str, Map]()
    with np.errstate(all="ignore"):  # data may lie outside a component's support
        seen = [_moments_at(end, rows.x, fields, group) for end in ends]
        for end, own in zip(ends, seen, strict=True):
            if not end.set_once:
                moves.update(_by_field(end, _onto_data(end, own, seen, fields), fields))
            units.update(_by_field(end, units_for(own.mean, own.spread), fields))
    if moves:
        moved = {path: _mapped(fields[path], *move) for path, move in moves.items()}
        start = substitute(flow, moved.get)
        # What lies beneath an end need not be standard, so the data has the last word.
        if _score(start, rows, group) > _score(flow, rows, group):
            flow, fields = start, fields | moved
    wrapped = {path: _standardised(fields[path], *unit) for path, unit in units.items()}
    return substitute(flow, wrapped.get) if wrapped else flow


def out_of_units(flow: D) -> D:
    """Fold the units into the parameters."""
    folded = {
        path: _mapped(stored(node)["standard"], _value(node.shift), _value(node.factor))
        for path, node in walk(flow)
        if isinstance(node, InUnits)
    }
    return substitute(flow, folded.get) if folded else flow


def _moments_at(end: End, x: np.ndarray, fields: Fields, group: Group) -> _Moments:
    for step in end.route:
        x = to_host(step(x))
    shape, moments = x.shape[1:], bulk_moments(x.reshape(len(x), -1), group)
    mean, spread = [moment.reshape(shape) for moment in moments]
    location = _value(fields[end.location]) if end.location else np.zeros(())
    square = _value(fields[end.scale]) ** 2 if end.scale else np.ones(())
    centre = _pooled(location, shape)
    variance = (location - centre) ** 2 + (square.sum(-1) if end.matrix else square)
    return _Moments(mean, spread, centre, _pooled(variance, shape))


def _onto_data(end: End, own: _Moments, seen: list[_Moments], fields: Fields) -> Map:
    """The map that gives an end its data's moments, in the entries that are far off."""
    # The components of a mixture move as one, so that they stay apart.
    alike = [each for each in seen if each.mean.shape == own.mean.shape]
    means = np.stack([each.own_mean for each in alike])
    variance = np.mean([each.own_variance for each in alike], axis=0)
    centre, width = means.mean(axis=0), np.sqrt(variance + means.var(axis=0))
    mean, spread = own.mean, own.spread
    if not _is_free(fields.get(end.location or "")):
        mean, spread = centre, np.hypot(spread, mean - centre)
    factor = spread / width if _is_free(fields.get(end.scale or "")) else np.ones(())
    far = (abs(mean - centre) > width) | (np.maximum(factor, 1 / factor) > REACH)
    return np.where(far, mean - factor * centre, 0.0), np.where(far, factor, 1.0)


def _by_field(end: End, map_: Map, fields: Fields) -> Iterator[tuple[str, Map]]:
    """What a map of an end's output does to each free field, unless it is nothing."""
    shift, factor = map_
    if not shift.any() and (factor == 1).all():
        return
    rows = factor[..., None] if end.matrix else factor
    for path, parts in [(end.location, map_), (end.scale, (np.zeros(()), rows))]:
        if path and _is_free(fields[path]):
            shape = _value(fields[path]).shape
            yield path, (_pooled(parts[0], shape), _pooled(parts[1], shape))


def _is_free(field: Any) -> bool:
    """Whether a field is trained, in a form that `_mapped` knows."""
    if isinstance(field, Positive | PositiveDiagonal):
        return bool(parameters(field))
    return is_array(field)


def _mapped(field: Any, shift: np.ndarray, factor: np.ndarray) -> Any:
    """The field of the same form with the value shift + factor · field."""
    old = _value(_raw(field))
    if isinstance(field, Positive):
        return Positive(_like(field, old + np.log(factor)))
    if isinstance(field, PositiveDiagonal):
        diagonal = np.eye(old.shape[-1], dtype=bool)
        raw = np.where(diagonal, old + np.log(factor), old * factor)
        return PositiveDiagonal(_like(field, raw))
    return _like(field, shift + factor * old)


def _standardised(field: Any, shift: np.ndarray, factor: np.ndarray) -> InUnits:
    standard = _mapped(field, -shift / factor, 1 / factor)
    return InUnits(standard, Const(_like(field, shift)), Const(_like(field, factor)))


def _score(flow: Distribution, rows: Rows, group: Group) -> float:
    density = to_host(flow.log_prob(rows.x, rows.context))
    return float(group.gather(density.sum(dtype=np.float64)).sum())


def _pooled(x: np.ndarray, shape: Shape) -> np.ndarray:
    """Broadcast `x` to a shape, and average it over the axes that the shape lacks."""
    x = np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))
    return np.asarray(ops.sum_to(x, shape) / ops.sum_to(np.ones(x.shape), shape))


def _raw(field: Any) -> Array:
    return field if is_array(field) else next(iter(stored(field).values()))


def _value(field: Any) -> np.ndarray:
    value = field.value if isinstance(field, Wrapped) else field
    return to_host(value).astype(np.float64)


def _like(field: Any, values: np.ndarray) -> Array:
    """Host values in the place and type of a field."""
    backend = backend_of(raw := _raw(field))
    place = backend, backend.device_of(raw), dtype_name(raw)
    return transfer(np.asarray(values), *place)
