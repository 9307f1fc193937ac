"""A shape layer made of a user's two functions."""

from collections.abc import Callable
from typing import Any

from arrayflows import checks
from arrayflows.backend import Array, Shape, get_backend
from arrayflows.bijections.calling import first
from arrayflows.bijections.shape import ShapeLayer, zero_log_det


class Rearrange(ShapeLayer):
    """Moves entries with two functions of whole arrays, batch axes included.

    Either side may be a list of arrays, which only another `Rearrange` can take.

    Args:
        forward, inverse: Functions that undo each other, and change no value.
        event_ndims: How many trailing axes `forward` acts on.
        output_ndims: How many it turns them into, if that differs. A `Chain` or
            a distribution needs to be told.
        backend: Whose arrays the functions accept. A distribution calls them on
            zeros to learn its shapes.

    >>> halves = af.Rearrange(
    ...     lambda x: [x[..., :1], x[..., 1:]], lambda parts: np.concat(parts, axis=-1)
    ... )
    >>> halves.forward(np.array([1.0, 2.0, 3.0]))
    [array([1.]), array([2., 3.])]
    """

    functions: tuple[Callable[[Any], Any], Callable[[Any], Any]]
    ranks: tuple[int, int]
    backend: str
    free_form = True

    def __init__(
        self,
        forward: Callable[[Any], Any],
        inverse: Callable[[Any], Any],
        *,
        event_ndims: int = 1,
        output_ndims: int | None = None,
        backend: Any = None,
    ) -> None:
        for name, function in (("forward", forward), ("inverse", inverse)):
            if not callable(function):
                raise TypeError(f"{name} must be callable, not {function!r}.")
        output_ndims = event_ndims if output_ndims is None else output_ndims
        self.functions, self.backend = (forward, inverse), get_backend(backend).name
        self.ranks = (
            checks.count(event_ndims, "event_ndims", least=0),
            checks.count(output_ndims, "output_ndims", least=0),
        )

    def _call(self, x: Any, inverse: bool) -> Any:
        y = self.functions[inverse](x)
        return list(y) if isinstance(y, (list, tuple)) else y

    def rearranged(self, x: Array, inverse: bool) -> Array:
        y = self._call(x, inverse)
        before, after = tuple(first(x).shape), tuple(first(y).shape)
        if len(before) - self.ranks[inverse] != len(after) - self.ranks[not inverse]:
            raise ValueError(
                f"Rearrange turns shape {before} into {after}, which event_ndims="
                f"{self.ranks[0]} and output_ndims={self.ranks[1]} do not describe."
            )
        return y

    def _run(
        self, x: Any, context: Any, ndims: int | None, inverse: bool, wanted: Shape
    ) -> tuple[Array, ...]:
        # On its own, it can read a change of rank off its result.
        _, x, _ = self._place(x, context)
        y = self._call(x, inverse)
        if ndims is None:
            lost = first(x).ndim - first(y).ndim
            ndims = max(self.ranks[inverse], self.ranks[not inverse] + lost)
        ndims = self._check_ndims(ndims, first(x), inverse)
        results = y, zero_log_det(first(x), ndims)
        return tuple([results[index] for index in wanted])

    @property
    def event_ndims(self) -> int:
        return self.ranks[0]

    @property
    def added_ndims(self) -> int:
        return self.ranks[1] - self.ranks[0]

    def forward_shape(self, shape: Shape) -> Shape:
        return self._probe(shape, inverse=False)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._probe(shape, inverse=True)

    def _probe(self, shape: Any, inverse: bool) -> Any:
        zeros = get_backend(self.backend).xp.zeros
        y = self.rearranged(_each(lambda own: zeros((1, *own)), shape), inverse)
        return _each(lambda part: tuple(part.shape[1:]), y)

    def invert(self) -> "Rearrange":
        return Rearrange(
            *self.functions[::-1],
            event_ndims=self.ranks[1],
            output_ndims=self.ranks[0],
            backend=self.backend,
        )


def _each(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply a function to one thing, or to each in a list."""
    return [function(part) for part in x] if type(x) is list else function(x)
