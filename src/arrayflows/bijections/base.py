"""The Bijection interface, and the inverse of any bijection."""

from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.context import check_context, joint_batch, spread
from arrayflows.domains import REALS, Interval
from arrayflows.execution import run
from arrayflows.placement import bring_together
from arrayflows.tree import Module


class Bijection(Module):
    """An invertible map with a tractable Jacobian. `forward` maps noise to data.

    Arrays have shape `(*batch, *event)`, and a context has shape `(*batch, C)`.
    A log-determinant has shape `batch`. `event_ndims` counts the event axes of a
    method's input, and defaults to the fewest that the bijection needs.

    A subclass writes `push` and `pull`, and overrides those properties whose
    defaults, which describe an elementwise map of the real line, do not hold.

    >>> y, log_det = af.Affine(1.0, 2.0).forward_and_log_det(np.ones(3), event_ndims=1)
    >>> y, float(log_det.round(4))
    (array([3., 3., 3.]), 2.0794)
    """

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        """Return f(x) and log|det ∂f/∂x| over the last `event_ndims` axes.

        The inputs are checked, and share the parameters' place and type. The
        log-determinant need only broadcast to its full shape. Outside the domain
        it is NaN while the value stays finite, which keeps gradients finite.
        """
        raise NotImplementedError

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        """Return f⁻¹(y) and its log-determinant, as `push` does for f."""
        raise NotImplementedError

    @property
    def event_ndims(self) -> int:
        """The fewest trailing axes of an input that are transformed together."""
        return 0

    @property
    def added_ndims(self) -> int:
        """How many more axes the output has than the input."""
        return 0

    @property
    def reach(self) -> int:
        """How many trailing axes of an input the event and the parameters span."""
        return self.event_ndims

    @property
    def context_size(self) -> int | None:
        """The width of the context: 0 for none, None if a user's function decides."""
        return 0

    @property
    def domain(self) -> Interval:
        """The set that holds every entry of an input."""
        return REALS

    @property
    def codomain(self) -> Interval:
        """The set that holds every entry of an output."""
        return REALS

    def forward_shape(self, shape: Shape) -> Shape:
        """The output's shape for an input's. Raises ValueError if that does not fit."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The input's shape for an output's."""
        return self.forward_shape(shape)

    def invert(self) -> "Bijection":
        """Return the bijection with its directions swapped."""
        return Inverse(self)

    def __call__(self, x: Any, context: Any = None) -> Any:
        """Map an array forward, or transform a distribution."""
        if hasattr(x, "transformed_by"):
            return x.transformed_by(self)
        return self.forward(x, context)

    def forward(
        self, x: Any, context: Any = None, *, event_ndims: int | None = None
    ) -> Array:
        """Return f(x)."""
        return self._evaluate(x, context, event_ndims, False, (0,))[0]

    def inverse(
        self, y: Any, context: Any = None, *, event_ndims: int | None = None
    ) -> Array:
        """Return f⁻¹(y)."""
        return self._evaluate(y, context, event_ndims, True, (0,))[0]

    def forward_log_det(
        self, x: Any, context: Any = None, *, event_ndims: int | None = None
    ) -> Array:
        """Return log|det ∂f/∂x|."""
        return self._evaluate(x, context, event_ndims, False, (1,))[0]

    def inverse_log_det(
        self, y: Any, context: Any = None, *, event_ndims: int | None = None
    ) -> Array:
        """Return log|det ∂f⁻¹/∂y|."""
        return self._evaluate(y, context, event_ndims, True, (1,))[0]

    def forward_and_log_det(
        self, x: Any, context: Any = None, *, event_ndims: int | None = None
    ) -> tuple[Array, ...]:
        """Return f(x) and log|det ∂f/∂x|."""
        return self._evaluate(x, context, event_ndims, False, (0, 1))

    def inverse_and_log_det(
        self, y: Any, context: Any = None, *, event_ndims: int | None = None
    ) -> tuple[Array, ...]:
        """Return f⁻¹(y) and log|det ∂f⁻¹/∂y|."""
        return self._evaluate(y, context, event_ndims, True, (0, 1))

    def _evaluate(
        self, x: Any, context: Any, ndims: int | None, inverse: bool, wanted: Shape
    ) -> tuple[Array, ...]:
        self, x, context = bring_together(self, x, context)
        context, shape = check_context(self, context), tuple(x.shape)
        added = self.added_ndims if inverse else 0
        fewest = self.event_ndims + added
        ndims = fewest if ndims is None else ndims
        if not fewest <= ndims <= len(shape):
            raise ValueError(
                f"{type(self).__name__} needs event_ndims of at least {fewest} and at "
                f"most the input's axes, but got {ndims} for shape {shape}."
            )
        (self.inverse_shape if inverse else self.forward_shape)(shape)
        split = len(shape) - ndims
        batch = joint_batch(shape[:split], context)
        x, context = ops.broadcast_to(x, batch + shape[split:]), spread(context, batch)
        free = x.ndim - max(ndims, self.reach + added)
        rows = batch[:free] if free >= 0 else None
        return run(_select, self, (x, context), rows, ndims, inverse, wanted)


def _select(
    bijection: Bijection,
    x: Array,
    context: Array | None,
    ndims: int,
    inverse: bool,
    wanted: Shape,
) -> tuple[Array, ...]:
    fewest = bijection.event_ndims + (bijection.added_ndims if inverse else 0)
    y, log_det = apply(bijection, x, context, ndims, inverse, summed=False)
    results = (expose_nan(y, log_det), ops.sum_last(log_det, ndims - fewest))
    return tuple([results[index] for index in wanted])


def apply(
    bijection: Bijection,
    x: Array,
    context: Array | None,
    ndims: int,
    inverse: bool,
    summed: bool = True,
) -> tuple[Array, Array]:
    """Push or pull `x` as events of `ndims` axes, which may be more than are needed.

    The log-determinant has its full shape, summed over those extra axes.
    """
    before, after = bijection.event_ndims, bijection.event_ndims + bijection.added_ndims
    if inverse:
        before, after = after, before
    if context is not None and ndims > before:
        context = context[(..., *[None] * (ndims - before), slice(None))]
    y, log_det = bijection.pull(x, context) if inverse else bijection.push(x, context)
    # Broadcast first, so that a shared parameter counts once for each entry.
    log_det = ops.broadcast_to(log_det, tuple(y.shape[: y.ndim - after]))
    return y, ops.sum_last(log_det, ndims - before) if summed else log_det


def expose_nan(y: Array, log_det: Array) -> Array:
    """Replace the finite stand-ins for events outside the domain by NaN."""
    xp = ops.namespace(y)
    outside = xp.isnan(log_det)[(..., *[None] * (y.ndim - log_det.ndim))]
    return xp.where(outside, xp.nan, y)


class Inverse(Bijection):
    """A bijection with its directions swapped. Made by `Bijection.invert`."""

    bijection: Bijection

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.pull(x, context)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.push(y, context)

    @property
    def event_ndims(self) -> int:
        return self.bijection.event_ndims + self.bijection.added_ndims

    @property
    def added_ndims(self) -> int:
        return -self.bijection.added_ndims

    @property
    def reach(self) -> int:
        return self.bijection.reach + self.bijection.added_ndims

    @property
    def context_size(self) -> int | None:
        return self.bijection.context_size

    @property
    def domain(self) -> Interval:
        return self.bijection.codomain

    @property
    def codomain(self) -> Interval:
        return self.bijection.domain

    def forward_shape(self, shape: Shape) -> Shape:
        return self.bijection.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.bijection.forward_shape(shape)

    def invert(self) -> Bijection:
        return self.bijection


def invert(bijection: Bijection) -> Bijection:
    """Swap the directions of a bijection.

    >>> af.invert(af.Shift(1.0)).forward(np.array([3.0]))
    array([2.])
    """
    return bijection.invert()
