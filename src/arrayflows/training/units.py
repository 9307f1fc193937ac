"""Starting a distribution's ends at its data, and sizing their steps to suit.

Adam moves a weight by about the learning rate in a step. It would never reach a
location of 1000, nor settle on one among data that spans a millionth.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of, is_array
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import dtype_name, to_host, transfer
from arrayflows.bijections.operators import PositiveDiagonal
from arrayflows.distributions.base import Distribution
from arrayflows.params import Const, Positive, parameters
from arrayflows.placement import home_of
from arrayflows.training.batches import Source
from arrayflows.training.calibration import Moments, bulk_moments, even_rows, units_for
from arrayflows.training.ends import End, ends_of
from arrayflows.training.step import Stepper
from arrayflows.tree import Wrapped, substitute, walk

D = TypeVar("D", bound=Distribution)
Fields = dict[str, Any]  # nodes of a flow, by their dotted paths

# Training soon corrects a width that is wrong by up to this factor.
MISMATCH = 3.0
# A new start is tried on this many batches, enough to meet the outliers it ignores.
TRIAL_BATCHES = 100


class Stepped(Wrapped):
    """The parameter start + unit · steps. Only a fit and its checkpoint hold one."""

    start: Array
    unit: Array
    steps: Array

    @property
    def value(self) -> Array:
        """The parameter in the data's units."""
        return self.start + self.unit * self.steps


class _Target(NamedTuple):
    """An end, and the moments of the data that reaches it."""

    end: End
    mean: np.ndarray
    spread: np.ndarray


def is_hand_built(flow: Distribution) -> bool:
    """Whether it lacks the rule for units that table flows and image flows have."""
    return not (hasattr(flow, "needs_units") or hasattr(flow, "recipe"))


def adapted_to_data(
    flow: D,
    source: Source,
    held_out: Source | None,
    stepper_for: Callable[[D], Stepper],
    group: Group,
) -> D:
    """Return the flow to train. `with_plain_steps` gives it back its own structure."""
    if not (ends := list(ends_of(flow))):
        return flow
    x = transfer(even_rows(source).x, *home_of(flow))
    with np.errstate(all="ignore"):  # data may lie outside a component's support
        targets = [_target(end, x, group) for end in ends]
        targets = [target for target in targets if np.isfinite(target.mean).all()]
        moves = dict(_moves(targets, dict(walk(flow))))
    if moves:
        # What lies beneath an end need not be standard, so the data has the last word.
        moved = substitute(flow, moves.get)
        old, new = stepper_for(flow), stepper_for(moved)
        better = _loss(new, source, TRIAL_BATCHES) < _loss(old, source, TRIAL_BATCHES)
        if better and held_out:  # or else a refit could end worse than it began
            better = _loss(new, held_out) <= _loss(old, held_out)
        flow = moved if better else flow
    return substitute(flow, dict(_steps(targets, dict(walk(flow)))).get)


def with_plain_steps(flow: D) -> D:
    """Make ordinary parameters of the `Stepped` ones."""
    plain = {
        path: _like(node.steps, _value(node))
        for path, node in walk(flow)
        if isinstance(node, Stepped)
    }
    return substitute(flow, plain.get) if plain else flow


def _target(end: End, x: Array, group: Group) -> _Target:
    x = to_host(end.reached_by(x))
    mean, spread = bulk_moments(x.reshape(len(x), -1), group)
    return _Target(end, mean.reshape(x.shape[1:]), spread.reshape(x.shape[1:]))


def _loss(stepper: Stepper, source: Source, most: int | None = None) -> float:
    batches = islice(source.epoch(0), most)
    loss = stepper.total_loss(stepper.start().weights, batches)
    return loss if math.isfinite(loss) else math.inf


def _moves(targets: list[_Target], fields: Fields) -> Iterator[tuple[str, Any]]:
    """Fields that give each end its data's moments, in the entries that are far off."""
    for target in targets:
        end, mean, spread = target
        if end.set_once:
            continue
        # The components of a mixture move as one, so that they stay apart.
        centre, width = _joint_moments(target, targets, fields)
        shifts, scales = _if_free(end.location, fields), _if_free(end.scale, fields)
        if not shifts:
            mean, spread = centre, np.hypot(spread, mean - centre)
        factor = spread / width if scales else np.ones(mean.shape)
        far = (abs(mean - centre) > width) | (abs(np.log(factor)) > np.log(MISMATCH))
        if not far.any():
            continue
        location, scale = _values(end, fields)
        if shifts:
            new = np.where(far, mean + factor * (location - centre), location)
            # A location that several columns share answers most to the narrowest.
            new = _average(new, location.shape, spread**-2)
            yield shifts, _with_value(fields[shifts], new)
        if scales:
            factor = np.where(far, factor, 1.0)
            new = scale * (factor[..., None] if end.matrix else factor)
            yield scales, _with_value(fields[scales], _average(new, scale.shape))


def _joint_moments(own: _Target, targets: list[_Target], fields: Fields) -> Moments:
    """Those that the ends in one space give standard noise, in the units of `own`."""
    shape, means, variances = own.mean.shape, [], []
    for end, mean, spread in targets:
        if end.space == own.end.space and mean.shape == shape:
            location, scale = _values(end, fields)
            centre, ratio = _average(location, shape), own.spread / spread
            square = (scale**2).sum(-1) if end.matrix else scale**2
            variance = _average((location - centre) ** 2 + square, shape)
            means.append(ratio * centre + (own.mean - ratio * mean))
            variances.append(ratio**2 * variance)
    variance = np.mean(variances, axis=0) + np.var(means, axis=0)
    return np.mean(means, axis=0), np.sqrt(variance)


def _steps(targets: list[_Target], fields: Fields) -> Iterator[tuple[str, Stepped]]:
    """Arrays that step in their end's own width, where that is far from 1."""
    for end, _, spread in targets:
        _, scale = _values(end, fields)
        width, units = abs(scale), {}
        if end.matrix:  # the width of each entry, given the others
            width = 1 / np.linalg.norm(np.linalg.inv(scale), axis=-2)
        if end.location:
            # What lies beneath may undo the scale, so the data must bear it out.
            units[end.location] = width.clip(spread.clip(max=1), spread.clip(min=1))
        if end.scale and end.matrix:
            rows = width[..., None]
            units[end.scale] = rows
            units[f"{end.scale}.raw"] = np.where(np.eye(width.shape[-1]), 1.0, rows)
        elif end.scale:
            units[end.scale] = width
        for path, unit in units.items():
            start: Any = fields.get(path)
            if is_array(start):
                _, unit = units_for(np.zeros(()), _least(unit, tuple(start.shape)))
                if (unit != 1).any():
                    fixed, steps = Const(_like(start, unit)), _like(start, 0 * unit)
                    yield path, Stepped(Const(start), fixed, steps)


def _if_free(path: str | None, fields: Fields) -> str | None:
    """The path, if its field is trained in a form that `_with_value` knows."""
    field: Any = fields[path] if path else None
    known = type(field) in (Positive, PositiveDiagonal) and parameters(field)
    return path if known or is_array(field) else None


def _with_value(field: Any, value: np.ndarray) -> Any:
    """A field of the same form. Entries that cannot take their value stay."""
    if isinstance(field, Positive):
        return Positive(_with_value(field.log, np.log(value)))
    if isinstance(field, PositiveDiagonal):
        raw = np.where(np.eye(value.shape[-1]), np.log(value), value)
        return PositiveDiagonal(_with_value(field.raw, raw))
    return _like(field, np.where(np.isfinite(value), value, _value(field)))


def _average(x: np.ndarray, shape: Shape, weights: Any = 1.0) -> np.ndarray:
    """Broadcast `x` to a shape, and average it over the axes that the shape lacks."""
    x, weights, _ = np.broadcast_arrays(x, weights, np.empty(shape))
    return np.asarray(ops.sum_to(x * weights, shape) / ops.sum_to(weights, shape))


def _least(x: np.ndarray, shape: Shape) -> np.ndarray:
    """Like `_average`, for the minimum."""
    x, _ = np.broadcast_arrays(x, np.empty(shape))
    axes = [-1 - i for i in range(x.ndim) if i >= len(shape) or shape[-1 - i] == 1]
    return x.min(tuple(axes), keepdims=True).reshape(shape)


def _values(end: End, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """An end's location and scale."""
    location = _value(fields[end.location]) if end.location else np.zeros(())
    return location, _value(fields[end.scale]) if end.scale else np.ones(())


def _value(field: Any) -> np.ndarray:
    value = field.value if isinstance(field, Wrapped) else field
    return to_host(value).astype(np.float64)


def _like(x: Array, values: np.ndarray) -> Array:
    """Host values in the place and type of `x`."""
    backend = backend_of(x)
    return transfer(np.asarray(values), backend, backend.device_of(x), dtype_name(x))
