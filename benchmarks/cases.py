"""What is measured: the size of a flow, and one piece of work for it."""

from argparse import ArgumentTypeError
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

WORK = ("log_prob", "sample", "step")
FLOWS = ("spline", "affine", "spline-autoregressive", "affine-autoregressive")


@dataclass(frozen=True)
class Shape:
    """One of ``FLOWS``, whose conditioners have two hidden ReLU layers."""

    features: int
    hidden: int
    layers: int
    bins: int = 8
    flow: str = "spline"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``features/hidden/layers``."""
        sizes = [int(size) if size.isdecimal() else 0 for size in text.split("/")]
        if len(sizes) != 3 or min(sizes) < 1 or sizes[0] < 2:
            raise ArgumentTypeError(
                f"expected features/hidden/layers with 2 features or more, got {text}"
            )
        return cls(sizes[0], sizes[1], sizes[2])

    def __str__(self) -> str:
        return f"{self.features}/{self.hidden}/{self.layers}"

    @property
    def affine(self) -> bool:
        """Whether the transformers are affine maps, and not splines."""
        return self.flow.startswith("affine")

    @property
    def autoregressive(self) -> bool:
        """Whether the layers are autoregressive, and not couplings."""
        return self.flow.endswith("autoregressive")

    @property
    def parameters(self) -> range:
        """The parameter counts that a flow of this shape may have.

        Libraries differ in whether they learn a spline's two outer slopes, in
        which half gets an odd feature, and in how many masked weights they store. A
        few more per feature and layer are allowed.
        """
        least, most = (2, 2) if self.affine else (3 * self.bins - 1, 3 * self.bins + 1)
        n, half = self.features, self.features // 2
        if self.autoregressive:
            ends = self._count(n, n * least // 2), self._count(n, n * most)
        else:
            ends = (
                self._count(n - half, half * least),
                self._count(half, (n - half) * most),
            )
        return range(min(ends), max(ends) + 4 * self.features * self.layers)

    def _count(self, inputs: int, outputs: int) -> int:
        widths = (inputs, self.hidden, self.hidden, outputs)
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
