"""What a scalar bijection gets from its three methods."""

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of, is_array
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.intervals import covers, plain
from arrayflows.domains import REALS, Interval
from arrayflows.params import joint_shape
from arrayflows.placement import bring_together
from arrayflows.tree import derived


class ScalarBijection(Bijection):
    """A monotone elementwise bijection, defined by three methods.

    Its parameters broadcast against the input. Set `domain` and `codomain` on the
    class where they are not the real line; the methods see no other values.

    >>> class Cube(af.ScalarBijection):
    ...     domain = codomain = af.Interval(low=0.0)
    ...     def transform(self, x):
    ...         return x**3
    ...     def untransform(self, y):
    ...         return y ** (1 / 3)
    ...     def log_derivative(self, x, y):
    ...         return af.namespace(x).log(3 * x**2)
    >>> Cube().forward(np.array([2.0]))
    array([8.])
    """

    def transform(self, x: Array) -> Array:
        """Return y = f(x)."""
        raise NotImplementedError(f"{type(self).__name__} must define transform.")

    def untransform(self, y: Array) -> Array:
        """Return x = f⁻¹(y)."""
        raise NotImplementedError(f"{type(self).__name__} must define untransform.")

    def log_derivative(self, x: Array, y: Array) -> Array:
        """Return log|dy/dx|, from whichever of x and y is the more accurate."""
        raise NotImplementedError(f"{type(self).__name__} must define log_derivative.")

    def inverse_log_derivative(self, x: Array, y: Array) -> Array:
        """Return log|dx/dy|. Override this where a computed x is too coarse."""
        return -self.log_derivative(x, y)

    def accepts(self, x: Array, inverse: bool) -> Array | None:
        """Whether each entry is a valid input to one direction; None if all are."""
        interval = self.codomain if inverse else self.domain
        return None if interval is REALS else interval.contains(x)

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        x, inside = self._keep_inside(x, inverse=False)
        y = self.transform(x)
        return y, _flagged(self.log_derivative(x, y), inside, y)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        y, inside = self._keep_inside(y, inverse=True)
        x = self.untransform(y)
        return x, _flagged(self.inverse_log_derivative(x, y), inside, x)

    def move(self, x: Array, context: Array | None, inverse: bool) -> Array:
        x, inside = self._keep_inside(x, inverse)
        y = self.untransform(x) if inverse else self.transform(x)
        return _flagged(y, inside, y)

    def _keep_inside(self, x: Array, inverse: bool) -> tuple[Array, Array | None]:
        """Replace invalid entries, which would otherwise make gradients NaN."""
        inside = self.accepts(x, inverse)
        if inside is None:
            return x, None
        interval = self.codomain if inverse else self.domain
        return ops.namespace(x).where(inside, x, interval.interior), inside

    @derived
    def batch_shape(self) -> Shape:
        """The shape that the parameters broadcast to."""
        return joint_shape(self)

    @property
    def reach(self) -> int:
        return len(self.batch_shape)

    def forward_shape(self, shape: Shape) -> Shape:
        own = self.batch_shape
        try:
            return ops.broadcast_shapes(shape, own) if own else shape
        except ValueError:
            raise ValueError(
                f"The parameters of {type(self).__name__} have shape {own}, which does "
                f"not broadcast with an input of shape {shape}."
            ) from None

    def image(self, interval: Interval) -> Interval:
        return self._between_ends(interval, inverse=False)

    def preimage(self, interval: Interval) -> Interval:
        return self._between_ends(interval, inverse=True)

    def _between_ends(self, interval: Interval, inverse: bool) -> Interval:
        """A monotone map takes an interval to the one between its ends' values."""
        source, target = self.domain, self.codomain
        if inverse:
            source, target = target, source
        if covers(interval, source):
            return target
        self, low, high = bring_together(self, interval.low, interval.high)
        backend, xp = backend_of(low), ops.namespace(low)
        function = self.untransform if inverse else self.transform
        a, b = [
            backend.call(function, ops.clamp(end, source.low, source.high))
            for end in (low, high)
        ]
        unknown = xp.isnan(a) | xp.isnan(b)  # a formula may fail at an open end
        return Interval(
            plain(xp.where(unknown, target.low, xp.minimum(a, b))),
            plain(xp.where(unknown, target.high, xp.maximum(a, b))),
            interval.closed or source.closed,
        )


class FusedBijection(ScalarBijection):
    """A map of the real line whose value and log-derivative share most of their work.

    A subclass writes `fused` in place of the three methods.
    """

    def fused(self, x: Array, inverse: bool) -> tuple[Array, Array]:
        """Return the value and the log-derivative of one direction."""
        raise NotImplementedError

    def transform(self, x: Array) -> Array:
        return self.fused(x, inverse=False)[0]

    def untransform(self, y: Array) -> Array:
        return self.fused(y, inverse=True)[0]

    def log_derivative(self, x: Array, y: Array) -> Array:
        return self.fused(x, inverse=False)[1]

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.fused(x, inverse=False)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.fused(y, inverse=True)


def _flagged(value: Array, inside: Array | None, like: Array) -> Array:
    """Make `value` an array that is NaN where the input was not `inside`."""
    xp = ops.namespace(like)
    value = value if is_array(value) else xp.full_like(like, value)
    return value if inside is None else xp.where(inside, value, xp.nan)
