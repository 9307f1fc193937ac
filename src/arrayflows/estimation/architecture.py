"""Building an untrained flow that is already close to a table.

From the data inwards: bounds, units, tails and whitening, which are fixed and keep the
data's precision, and then the trainable layers, in float32.
"""

import math
from typing import Any

import numpy as np

from arrayflows.backend import backend_of
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.chain import Chain
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.bijections.coupling import Coupling
from arrayflows.bijections.scalar import BoundedAffine
from arrayflows.bijections.spline import InnerSpline, RationalQuadraticSpline
from arrayflows.distributions.scalar import Normal
from arrayflows.estimation.angles import (
    AngleNetwork,
    AnglesFirst,
    Rotation,
    UniformAngle,
    on_circle,
)
from arrayflows.estimation.columns import Bounds, Tails, Units
from arrayflows.estimation.embedding import Embedded, Encoder
from arrayflows.estimation.flows import EstimatedFlow
from arrayflows.estimation.noise import Jitter
from arrayflows.estimation.precision import OwnPrecision, in_type_of
from arrayflows.estimation.rule import Plan
from arrayflows.estimation.survey import Sample, spreads_of
from arrayflows.estimation.table import Table
from arrayflows.estimation.whitening import whitening_of
from arrayflows.flows.autoregressive import autoregressive_layer
from arrayflows.flows.coupling import layer_mask
from arrayflows.networks import MLP
from arrayflows.params import Const, parameters, with_parameters
from arrayflows.tree import Module

# Tails turn logarithmic this many spreads from the centre. That bends the relations
# between columns, so one with no value beyond the far knee stays linear up to that.
KNEE, FAR_KNEE = 4.0, 20.0
# Splines bend within this distance of zero.
RANGE = 4.0
# A row on a bound is scored at most this far inside, in units of softness.
FARTHEST = 0.1


class Builder:
    """Makes one flow, on NumPy, from a sample of the rows that it will train on."""

    def __init__(self, table: Table, sample: Sample, plan: Plan, seed: int) -> None:
        self._table, self._sample, self._plan = table, sample, plan
        self._dtype, self._rng = table.data.form.dtype, np.random.default_rng(seed)

    def flow(self, jitter: Jitter | None, embedding: Module | None) -> EstimatedFlow:
        """Put all the parts together."""
        x, context, _ = self._sample
        if jitter is not None:
            x = backend_of(x).call(jitter, x, self._rng.random(x.shape))
            jitter = jitter.to(dtype=self._dtype)
        encoder = None
        if context.shape[1]:
            encoder, context = self._encoder(context, embedding)
        width = encoder.outputs if encoder else 0
        if self._table.periodic.any():
            bijection = self._with_angles(x, context, width)
        else:
            bijection = self._on_line(x, self._table.ends, context, width)
        base = Normal(*self._fixed(np.zeros(x.shape[1]), np.ones(x.shape[1])))
        bijection = Embedded(encoder, bijection) if encoder else bijection
        return EstimatedFlow(base, bijection, jitter)

    def _fixed(self, *arrays: np.ndarray) -> list[Const]:
        return [Const(np.ascontiguousarray(x, self._dtype)) for x in arrays]

    def _standardiser(self, x: np.ndarray) -> tuple[Chain, np.ndarray]:
        """The map from standardised columns to x, and those columns."""
        units = Units(*self._fixed(np.median(x, axis=0), spreads_of(x)))
        heavy = abs(units.inverse(x)).max(axis=0) > FAR_KNEE
        columns = Chain([Tails(*self._fixed(np.where(heavy, KNEE, FAR_KNEE))), units])
        return columns, columns.inverse(x)

    def _encoder(
        self, context: np.ndarray, network: Module | None
    ) -> tuple[Encoder, np.ndarray]:
        """The context's encoder, and the fixed columns that end its output."""
        columns, plain = self._standardiser(context)
        inputs, skip, size = context.shape[1], network is None, self._plan.embedding
        if skip and size:
            network = MLP(inputs, size // 4, (size,) * 3, seed=self._rng)
        outputs = skip * inputs + (_output_width(network, plain) if network else 0)
        encoder = Encoder(columns, network, skip, inputs, outputs)
        return encoder, plain if skip else plain[:, :0]

    def _on_line(
        self, x: np.ndarray, ends: np.ndarray, context: np.ndarray, width: int
    ) -> Bijection:
        """The map to columns that are not periodic, given a context of this width."""
        outer: list[Bijection] = []
        if np.isfinite(ends).any():
            softness = spreads_of(x) / 2
            insets = [_inset(abs(x - end) / softness) for end in ends]
            outer = [Bounds(*self._fixed(*ends, softness, *insets))]
            x = outer[0].inverse(x)
        columns, x = self._standardiser(x)
        whitening = whitening_of(x, context, self._sample.origins).to(dtype=self._dtype)
        layers = [self._layer(i, x.shape[1], width) for i in range(self._plan.layers)]
        # Heavy tails next to the noise bound the loss of a row that the layers miss.
        inner = Chain([Tails(KNEE), *layers[::-1]]).to(dtype="float32")
        return Chain([OwnPrecision(inner), whitening, *columns.layers, *outer])

    def _layer(self, index: int, features: int, context: int) -> Bijection:
        spline = InnerSpline.trainable((), self._plan.bins, -RANGE, RANGE)
        layer = autoregressive_layer(
            Chain([BoundedAffine(bound=Const(2.0)), spline]),
            index,
            features,
            context,
            hidden=self._plan.hidden,
            activation=self._plan.activation,
            residual=len(set(self._plan.hidden)) == 1,
            seed=self._rng,
        )
        first = {
            path: self._plan.gain * value
            for path, value in parameters(layer).items()
            if path.startswith("network.layers.0.")
        }
        return with_parameters(layer, first).invert()

    def _with_angles(self, x: np.ndarray, context: np.ndarray, width: int) -> Bijection:
        periodic, ends = self._table.periodic, self._table.ends
        (low, high), count = ends[:, periodic], int(periodic.sum())
        period = Units(*self._fixed((low + high) / 2, (high - low) / math.tau))
        others = None
        if not periodic.all():
            context = np.hstack([context, on_circle(period.inverse(x[:, periodic]))])
            line = ~periodic
            others = self._on_line(
                x[:, line], ends[:, line], context, width + 2 * count
            )
        # A coupling changes half of the angles, so it takes twice as many layers.
        depth = self._plan.layers * min(count, 2)
        layers = [self._circular(index, count, width) for index in range(depth)]
        angles = OwnPrecision(Chain([UniformAngle(), *layers]).to(dtype="float32"))
        order = tuple(np.argsort(~periodic, kind="stable").tolist())
        return AnglesFirst(order, count, angles, period, others, *self._fixed(*ends))

    def _circular(self, index: int, count: int, context: int) -> Bijection:
        mask, bins = layer_mask(count, index), self._plan.bins
        spline = RationalQuadraticSpline.trainable(
            (), bins, -math.pi, math.pi, boundary_slopes="circular"
        )
        kept, changed = int(mask.sum()), int((~mask).sum())
        network = MLP(
            2 * kept,
            (3 * bins + 2) * changed,
            self._plan.hidden,
            context=context,
            activation="silu",
            zero_output=True,
            seed=self._rng,
        )
        transformer = Chain([spline, Rotation(np.zeros(()))])
        return Coupling(mask, Conditioner(AngleNetwork(network), transformer, changed))


def _inset(distances: np.ndarray) -> np.ndarray:
    """The least distance from a bound at which enough rows tell the density."""
    usable = np.where(distances > 0, distances.clip(1e-30, FARTHEST), FARTHEST)
    return np.quantile(usable, 0.01, axis=0)


def _output_width(network: Any, context: np.ndarray) -> int:
    """Try a user's network on two rows."""
    try:
        shape = tuple(network(in_type_of(network, context[:2])).shape)
    except ValueError as error:
        raise ValueError(
            f"embedding must take a context of width {context.shape[1]}: {error}"
        ) from error
    if len(shape) != 2 or shape[0] != 2 or not shape[1]:
        raise ValueError(
            f"embedding must map shape (rows, {context.shape[1]}) to (rows, width), "
            f"but gives shape {shape} for 2 rows."
        )
    return int(shape[1])
