"""Which units of a masked network see which features.

The features are cut into consecutive groups, one for each *stage*: single features,
unless they outnumber the units of a hidden layer. Every hidden unit and output
belongs to a stage too, and sees the context and the features of earlier stages.
Units are sorted by stage, so each masked matrix is a staircase.
"""

from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

MOST_BLOCKS = 4
# A run is evaluated stage by stage, at a cost that grows with the square of its length.
SHORT_RUN = 8


class Run(NamedTuple):
    """Consecutive stages of one size."""

    start: int
    stop: int


class Stages(NamedTuple):
    """`sizes[level][stage]` counts features at level 0, and hidden units above it."""

    sizes: tuple[tuple[int, ...], ...]
    context: int

    @property
    def length(self) -> int:
        """The number of stages."""
        return len(self.sizes[0])

    def before(self, level: int, stage: int) -> int:
        """How many features or units belong to earlier stages."""
        return sum(self.sizes[level][:stage])

    def owners(self, level: int) -> tuple[int, ...]:
        """The stage of each feature or unit."""
        sizes = enumerate(self.sizes[level])
        return tuple([stage for stage, size in sizes for _ in range(size)])

    def known_from(self, level: int) -> tuple[int, ...]:
        """The first stage that may see each unit, or each of the network's inputs."""
        if level:
            return self.owners(level)
        return (0,) * self.context + tuple([stage + 1 for stage in self.owners(0)])

    def visible(self, level: int, stop: int) -> int:
        """How many units, or inputs, the stages before `stop` may see."""
        return (
            self.before(level, stop) if level else self.context + self.before(0, stop)
        )

    def edges(self, blocks: int) -> tuple[int, ...]:
        """Where to cut the stages into about so many blocks, from 0 to `length`."""
        blocks = max(min(blocks, MOST_BLOCKS, self.length), 1)
        return tuple([self.length * i // blocks for i in range(blocks + 1)])

    def runs(self, start: int, stop: int) -> list[Run]:
        """Cut some stages into runs."""
        edges, sizes = [start], list(zip(*self.sizes, strict=True))
        for _, alike in groupby(sizes[start:stop]):
            first, length = edges[-1], len(list(alike))
            parts = round(length / max(self.length / MOST_BLOCKS, SHORT_RUN)) or 1
            edges += [first + length * (i + 1) // parts for i in range(parts)]
        return [Run(*ends) for ends in pairwise(edges)]


@lru_cache(maxsize=256)
def plan(features: int, context: int, hidden: tuple[int, ...]) -> Stages:
    """Share features and units evenly among as many stages as can each have some."""
    # Without a context, units of the first stage would have nothing to see.
    blind = int(context == 0 and features > 1)
    length = min([features, *[width + blind for width in hidden]])
    units = [(0,) * blind + _shares(width, length - blind) for width in hidden]
    return Stages((_shares(features, length), *units), context)


def _shares(total: int, parts: int) -> tuple[int, ...]:
    least, rest = divmod(total, parts)
    return (least,) * (parts - rest) + (least + 1,) * rest
