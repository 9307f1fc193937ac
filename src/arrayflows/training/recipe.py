"""What a kind of flow tells `fit` about itself."""

import math
from dataclasses import dataclass

from arrayflows.distributions.base import Distribution
from arrayflows.training.batches import Batches
from arrayflows.training.noisy import Noisy, Stream
from arrayflows.training.rows import Form


@dataclass(frozen=True)
class Recipe:
    """The defaults of `fit`, and the handling of data, that suit a table.

    A flow that needs others has a method `recipe(flip)`, which returns its own.

    Attributes:
        warm_up: The fewest steps in which the learning rate may reach its peak.
        held_out: The most rows that `validation="auto"` sets aside.
    """

    batch_size: int = 256
    learning_rate: float = 3e-3
    warm_up: int = 1
    max_norm: float = 5.0
    held_out: float = math.inf

    def form(self, form: Form) -> Form:
        """How rows are checked and stored, given what any flow of this shape takes."""
        return form

    def source(self, batches: Batches, stream: Stream) -> Batches | Noisy:
        """Turn batches of stored rows into those that the flow scores."""
        return batches


def recipe_of(flow: Distribution, flip: bool) -> Recipe:
    """The flow's own recipe, or else the one for tables."""
    if not isinstance(flip, bool):
        raise TypeError(f"flip must be True or False, not {flip!r}.")
    if hasattr(flow, "recipe"):
        return flow.recipe(flip)
    refuse_flip(flow, flip)
    return Recipe()


def refuse_flip(flow: Distribution, flip: bool) -> None:
    """Raise ValueError if asked to mirror the rows of a table."""
    if flip:
        raise ValueError(
            f"flip must be False for a {type(flow).__name__}: only an image flow, "
            "such as Glow, has images to mirror."
        )
