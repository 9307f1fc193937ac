"""What is measured: the size of a flow, and one piece of work for it."""

from argparse import ArgumentTypeError
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

# "elbo" is a step of variational inference, and "step" one of maximum likelihood.
WORK = ("log_prob", "sample", "step", "elbo")
STEPS = WORK[2:]
FLOWS = (
    *("spline", "affine", "additive", "hand-built"),
    *("spline-autoregressive", "affine-autoregressive", "inverse-autoregressive"),
)


@dataclass(frozen=True)
class Shape:
    """One of ``FLOWS``, whose conditioners have two hidden ReLU layers.

    A "hand-built" flow has the layers of "spline", which arrayflows then makes from
    their parts. An "inverse-autoregressive" one is an IAF.
    """

    features: int
    hidden: int
    layers: int
    bins: int = 8
    flow: str = "spline"
    context: int = 0
    dtype: str = "float32"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``features/hidden/layers``."""
        sizes = [int(size) if size.isdecimal() else 0 for size in text.split("/")]
        if len(sizes) != 3 or min(sizes) < 1:
            raise ArgumentTypeError(f"expected features/hidden/layers, got {text}")
        return cls(sizes[0], sizes[1], sizes[2])

    def __str__(self) -> str:
        return f"{self.features}/{self.hidden}/{self.layers}"

    def describe(self) -> str:
        """Everything that tells this flow from another."""
        parts = [f"{self.flow} {self}", f"{self.bins} bins" * self.spline]
        parts += f"context {self.context}" * bool(self.context), self.dtype
        return ", ".join(part for part in parts if part and part != "float32")

    @property
    def spline(self) -> bool:
        """Whether the transformers are splines, and not affine maps or shifts."""
        return self.flow.startswith(("spline", "hand-built"))

    @property
    def each(self) -> int:
        """The most numbers that a transformer takes."""
        return 3 * self.bins + 1 if self.spline else 1 + (self.flow != "additive")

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
        least, most = self.each - 2 * self.spline, self.each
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
        widths = (inputs + self.context, self.hidden, self.hidden, outputs)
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
        size = self.rows, self.shape.features
        return np.random.default_rng(0).standard_normal(size, self.shape.dtype)

    def context(self) -> np.ndarray | None:
        """One for each row of the input, or one for all draws."""
        rows = () if self.work in ("sample", "elbo") else (self.rows,)
        size, rng = (*rows, self.shape.context), np.random.default_rng(1)
        return rng.standard_normal(size, self.shape.dtype) if size[-1] else None


def target(x: Any) -> Any:
    """The unnormalised log-density of an "elbo", in any framework: a narrow normal."""
    return -2 * ((x - 0.5) ** 2).sum(-1)
