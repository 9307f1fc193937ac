"""What is measured: the size of a flow, and one piece of work for it."""

from argparse import ArgumentTypeError
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

WORK = ("log_prob", "sample", "step")


@dataclass(frozen=True)
class Shape:
    """A spline coupling flow whose conditioners have two hidden ReLU layers."""

    features: int
    hidden: int
    layers: int
    bins: int = 8

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``features/hidden/layers``."""
        sizes = [int(size) if size.isdecimal() else 0 for size in text.split("/")]
        if len(sizes) != 3 or min(sizes) < 1 or sizes[0] < 2:
            raise ArgumentTypeError(
                f"expected features/hidden/layers with 2 features or more, got {text}"
            )
        return cls(*sizes)

    def __str__(self) -> str:
        return f"{self.features}/{self.hidden}/{self.layers}"

    @property
    def parameters(self) -> range:
        """The parameter counts that a flow of this shape may have.

        Libraries differ in whether they learn a spline's two outer slopes, and in
        which half gets an odd feature. A few more per feature and layer are allowed.
        """
        fewest = self._count(self.features // 2, 3 * self.bins - 1)
        most = self._count((self.features + 1) // 2, 3 * self.bins + 1)
        return range(fewest, most + 4 * self.features * self.layers)

    def _count(self, changed: int, each: int) -> int:
        widths = (self.features - changed, self.hidden, self.hidden, changed * each)
        return self.layers * sum((m + 1) * n for m, n in pairwise(widths))


@dataclass(frozen=True)
class Case:
    """One piece of work that every contender does."""

    shape: Shape
    work: str
    rows: int
    device: str = "cpu"
    steps: int | None = None

    def data(self) -> np.ndarray:
        """The input, which is the same for every contender."""
        size = (self.rows, self.shape.features)
        return np.random.default_rng(0).standard_normal(size, dtype=np.float32)
