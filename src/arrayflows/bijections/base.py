"""The Bijection interface."""

from typing import Any

from arrayflows import checks, ops, shortcut
from arrayflows.backend import Array, Shape, is_array
from arrayflows.bijections.calling import (
    apply,
    conform,
    expose_nan,
    fewest,
    first,
    select,
)
from arrayflows.context import check_context, joint_batch
from arrayflows.domains import REALS, Interval
from arrayflows.execution import line_up, run
from arrayflows.frames import read_context, read_for_bijection
from arrayflows.placement import as_array, bring_together
from arrayflows.tree import Module


class Bijection(Module):
    """An invertible map with a tractable Jacobian. `forward` maps noise to data.

    Arrays have shape `(*batch, *event)`, and a context has shape `(*batch, C)`.
    A log-determinant has shape `batch`. `event_ndims` counts the event axes of a
    method's input, and defaults to the fewest that the bijection needs. Outside
    the domain, results are NaN.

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
        raise NotImplementedError(f"{type(self).__name__} must define push.")

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        """Return f⁻¹(y) and its log-determinant, as `push` does for f."""
        raise NotImplementedError(f"{type(self).__name__} must define pull.")

    def move(self, x: Array, context: Array | None, inverse: bool) -> Array:
        """Push or pull without the log-determinant. NaN outside the domain."""
        return expose_nan(*apply(self, x, context, fewest(self, inverse), inverse))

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
    def free_form(self) -> bool:
        """Whether a user's function decides the shapes, and may use lists of arrays."""
        return False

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

    def image(self, interval: Interval) -> Interval:
        """An interval that holds every entry of f(x), for x with entries in `interval`.

        >>> af.Scale(-2.0).image(af.Interval(0.0, 1.0))
        Interval(low=-2.0, high=0.0, closed=False)
        """
        return self.codomain

    def preimage(self, interval: Interval) -> Interval:
        """The `image` under f⁻¹."""
        return self.domain

    def forward_shape(self, shape: Shape) -> Shape:
        """The output's shape for an input's. Raises ValueError if that does not fit."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The input's shape for an output's."""
        return self.forward_shape(shape)

    def invert(self) -> "Bijection":
        """Return the bijection with its directions swapped."""
        from arrayflows.bijections.wrappers import Inverse

        return Inverse(self)

    def __call__(self, x: Any, context: Any = None) -> Any:
        """Map an array forward, or transform a distribution."""
        if not hasattr(x, "transformed_by"):
            return self.forward(x, context)
        if context is not None:
            raise TypeError(
                "A distribution takes its context in log_prob and sample. To fix the "
                "context now, use Partial(bijection, context=context)(distribution)."
            )
        return x.transformed_by(self)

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

    def forward_with_density(
        self, x: Any, log_density: Any, context: Any = None
    ) -> tuple[Array, Array]:
        """Return f(x) and its log-density, `log_density − log|det ∂f/∂x|`.

        The axes of `x` that `log_density` lacks are the event axes.

        >>> y, density = af.Exp().forward_with_density(np.ones((10, 7)), np.zeros(10))
        >>> density.shape, float(density[0])
        ((10,), -7.0)
        """
        return self._carry(x, log_density, context, False)

    def inverse_with_density(
        self, y: Any, log_density: Any, context: Any = None
    ) -> tuple[Array, Array]:
        """Undo `forward_with_density`."""
        return self._carry(y, log_density, context, True)

    def _carry(
        self, x: Any, density: Any, context: Any, inverse: bool
    ) -> tuple[Array, Array]:
        x = read_for_bijection(self, x, inverse)
        x = x if self._takes_as_list(x) else as_array(x, "x")
        density, shape = as_array(density, "log_density"), tuple(first(x).shape)
        sizes = zip(density.shape, shape, strict=False)
        if density.ndim > len(shape) or any(1 != a != b != 1 for a, b in sizes):
            raise ValueError(
                f"log_density must have the leading axes of the input's shape {shape}, "
                f"but has shape {tuple(density.shape)}."
            )
        y, log_det = self._evaluate(
            x, context, len(shape) - density.ndim, inverse, (0, 1)
        )
        _, log_det, density = bring_together(Module(), log_det, density)
        return y, density - log_det

    def _takes_as_list(self, x: Any) -> bool:
        is_list = isinstance(x, (list, tuple)) and self.free_form
        return is_list and len(x) > 0 and all(is_array(a) and a.ndim for a in x)

    def _evaluate(
        self, x: Any, context: Any, ndims: int | None, inverse: bool, wanted: Shape
    ) -> tuple[Array, ...]:
        ndims = None if ndims is None else checks.count(ndims, "event_ndims", 0)
        x = read_for_bijection(self, x, inverse)
        return shortcut.call(type(self)._run, self, x, context, ndims, inverse, wanted)

    def _run(
        self, x: Any, context: Any, ndims: int | None, inverse: bool, wanted: Shape
    ) -> tuple[Array, ...]:
        self, x, context = self._place(x, context)
        ndims = self._check_ndims(ndims, first(x), inverse)
        x = conform(self, x, inverse)
        if self.free_form:
            return select(self, x, context, ndims, inverse, wanted)
        shape, split = tuple(x.shape), x.ndim - ndims
        batch = joint_batch(shape[:split], context)
        x = ops.broadcast_to(x, batch + shape[split:])
        free = x.ndim - max(ndims, self.reach + inverse * self.added_ndims)
        rows = batch[:free] if free >= 0 else None
        inputs = x, line_up(context, batch, rows)
        return run(select, self, inputs, rows, ndims, inverse, wanted)

    def _place(self, x: Any, context: Any) -> tuple["Bijection", Array, Array | None]:
        context = read_context(self, context)
        if self._takes_as_list(x):
            parts = [bring_together(self, part, context)[1] for part in x]
            self, _, context = bring_together(self, x[0], context)
            return self, parts, check_context(self, context)
        self, x, context = bring_together(self, x, context)
        return self, x, check_context(self, context)

    def _check_ndims(self, ndims: int | None, x: Array, inverse: bool) -> int:
        least = fewest(self, inverse)
        ndims = least if ndims is None else ndims
        if not least <= ndims <= x.ndim:
            raise ValueError(
                f"{type(self).__name__} needs event_ndims of at least {least} and at "
                f"most the input's axes, but got {ndims} for shape {tuple(x.shape)}."
            )
        return ndims
