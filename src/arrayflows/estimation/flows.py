"""What `estimate_density` returns."""

from arrayflows.backend import Array
from arrayflows.bijections.base import Bijection
from arrayflows.distributions.base import Distribution
from arrayflows.distributions.mixture import Mixture
from arrayflows.estimation.embedding import embed_once
from arrayflows.estimation.noise import Jitter, JitterRecipe
from arrayflows.flows.flow import Flow
from arrayflows.training.recipe import Recipe, recipe_of, refuse_flip


class EstimatedFlow(Flow):
    """A flow in the units of a table, which remembers the noise that it trains with."""

    jitter: Jitter | None = None

    def __init__(
        self, base: Distribution, bijection: Bijection, jitter: Jitter | None
    ) -> None:
        super().__init__(base, bijection)
        self.jitter = jitter

    def embed(self, context: Array | None) -> tuple[Distribution, Array | None]:
        return embed_once(self, context)

    def recipe(self, flip: bool) -> Recipe:
        """How `fit` treats its data."""
        refuse_flip(self, flip)
        return JitterRecipe(jitter=self.jitter)


class Ensemble(Mixture):
    """An equal mixture of estimated flows of one table."""

    def embed(self, context: Array | None) -> tuple[Distribution, Array | None]:
        return embed_once(self, context)

    def recipe(self, flip: bool) -> Recipe:
        """How `fit` treats its data."""
        return recipe_of(self._parts[0], flip)
