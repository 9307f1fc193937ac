"""Autoregressive layers: each feature's map is set by the features before it."""

from collections.abc import Iterable, Sequence
from typing import Any

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply
from arrayflows.bijections.predicted import fill, stated, with_slots
from arrayflows.bijections.shape import Permute
from arrayflows.context import batch_before, spread
from arrayflows.domains import Interval
from arrayflows.networks import MaskedMLP
from arrayflows.networks.sequential import solve
from arrayflows.placement import adapt, home_of


class Autoregressive(Bijection):
    """yᵢ = g(xᵢ; θᵢ), where a masked network predicts θᵢ from x₁ … xᵢ₋₁ and a context.

    `forward` is one pass of the network. `inverse` finds the features in turn, with
    about the same arithmetic but in many small steps. A new layer applies
    `transformer` itself to every feature.

    Args:
        features: The width of an event.
        transformer: g, a bijection of one number, or a `Chain` of them.
        context: The width of a context.
        order: The features from first to last; by default 0, 1, 2, …
        predict: The paths of the transformer's parameters that the network
            predicts; all by default. The features share the others.
        hidden, activation, residual, seed: As for `MaskedMLP`.

    >>> layer = af.Autoregressive(3, af.Affine(), hidden=(16,), order=[2, 0, 1])
    >>> layer.inverse(np.ones((5, 3))).shape
    (5, 3)
    """

    network: MaskedMLP
    transformer: Bijection
    order: tuple[int, ...]
    event_ndims = 1

    def __init__(
        self,
        features: int,
        transformer: Bijection,
        context: int = 0,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "relu",
        residual: bool = False,
        order: Iterable[int] | None = None,
        predict: Iterable[str] | None = None,
        seed: Any = 0,
    ) -> None:
        features = checks.count(features, "features")
        self.order = Permute(range(features) if order is None else order).order
        if len(self.order) != features:
            raise ValueError(f"order must list {features} features, not {self.order}.")
        template, size = with_slots(transformer, predict, ())
        self.network = MaskedMLP(
            features,
            size,
            hidden,
            context=context,
            activation=activation,
            residual=residual,
            zero_output=True,
            seed=seed,
        )
        self.transformer = adapt(template, *home_of(self.network))

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        xp = ops.namespace(x)
        columns, context = self._columns(x, context)
        inputs = columns if context is None else xp.concat([context, columns])
        parts, start = [], 0
        for table in self.network.tables(inputs):
            stop = start + table.shape[1]
            block = (
                columns if stop - start == len(self.order) else columns[start:stop, :]
            )
            parts.append(self._transform(table, block, inverse=False))
            start = stop
        y, log_det = [
            xp.concat(each) if parts[1:] else each[0]
            for each in zip(*parts, strict=True)
        ]
        return self._restored(y, xp.sum(log_det, axis=0), x.shape)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        def reveal(table: Array, block: Array) -> tuple[Array, Array]:
            return self._transform(table, block, inverse=True)

        x, log_det = solve(self.network, reveal, *self._columns(y, context))
        return self._restored(x, log_det, y.shape)

    def _transform(
        self, table: Array, block: Array, inverse: bool
    ) -> tuple[Array, Array]:
        """Map some features, `(n, rows)`, given their parameters, `(P, n, rows)`."""
        bijection = fill(self.transformer, table, (block.shape[1],))
        result, log_det = apply(bijection, block.mT, None, 0, inverse)
        return result.mT, log_det.mT

    def _columns(self, x: Array, context: Array | None) -> tuple[Array, Array | None]:
        """Put the features in their order, and the rows innermost."""
        columns = backend_of(x).permute(ops.columns(x), self.order)
        if not self.context_size:
            return columns, None
        return columns, ops.columns(spread(context, tuple(x.shape[:-1])))

    def _restored(
        self, columns: Array, log_det: Array, shape: Shape
    ) -> tuple[Array, Array]:
        if self.order != tuple(range(len(self.order))):
            columns = backend_of(columns).permute(
                columns, ops.inverse_order(self.order)
            )
        return ops.reshape(columns.mT, shape), ops.reshape(log_det, tuple(shape[:-1]))

    @property
    def context_size(self) -> int:
        return self.network.context_size

    @property
    def domain(self) -> Interval:
        return stated(self.transformer, "domain")

    @property
    def codomain(self) -> Interval:
        return stated(self.transformer, "codomain")

    def forward_shape(self, shape: Shape) -> Shape:
        batch_before((len(self.order),), shape, self)
        return shape
