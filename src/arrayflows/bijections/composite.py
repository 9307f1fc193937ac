"""What bijections that are made of others share."""

from arrayflows.backend import Array
from arrayflows.bijections.base import Bijection
from arrayflows.domains import REALS, Interval


class Composite(Bijection):
    """A bijection that hands its work to its parts, alike in both directions.

    A subclass writes `through`, and `image` and `preimage`, from which its domain and
    codomain follow.
    """

    def through(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        """Push or pull."""
        raise NotImplementedError

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.through(x, context, inverse=False)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.through(y, context, inverse=True)

    @property
    def domain(self) -> Interval:
        return self.preimage(REALS)

    @property
    def codomain(self) -> Interval:
        return self.image(REALS)
