"""A dense layer as one launch, with its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arrayflows import ops
from arrayflows.backend import Array
from arrayflows.backend.transfer import dtype_name
from arrayflows.fusion.trace import Fused, Launcher, fuse

Activation = Callable[[Array], Array]


def is_light(a: Array, b: Array) -> bool:
    """Whether `a @ b` is so small that its launch matters more than its arithmetic."""
    if not (a.ndim == b.ndim == 2 and a.dtype == b.dtype):
        return False
    return a.shape[1] <= 2**13 and a.shape[0] * a.shape[1] * b.shape[1] <= 2**30


@dataclass(frozen=True)
class Dense:
    """`(activation(weight @ columns + bias[:, None]),)`, used as a `Fused` is."""

    ending: Fused
    linear: bool
    matmul: Callable[[Array, Array], Array]

    def __call__(self, weight: Array, columns: Array, bias: Array) -> tuple[Array, ...]:
        return self.ending(weight, columns, bias[:, None])

    def pull_back(
        self, seeds: Sequence[Array], weight: Array, columns: Array, bias: Array
    ) -> list[Array]:
        """The three gradients. Repeating the product costs less than storing it."""
        (g,) = seeds
        if not self.linear:
            g, _ = self.ending.pull_back(seeds, weight, columns, bias[:, None])
        total = ops.namespace(g).sum(g, axis=1)
        return [self.matmul(g, columns.mT), self.matmul(weight.mT, g), total]


def fuse_dense(
    launcher: Launcher,
    matmul: Callable[[Array, Array], Array],
    operands: tuple[Array, Array, Array],
    activation: Activation | None,
) -> Dense | None:
    """Fuse a call of `Backend.dense`, or return None if it is better left to cuBLAS.

    `launcher` makes a `Product` of a kernel, and `matmul` multiplies as is fastest.
    """
    weight, columns, bias = operands
    if not (weight.ndim == columns.ndim == 2 and bias.shape == weight.shape[:1]):
        return None
    # Beside a long sum, a second pass over the result hardly counts.
    shallow = weight.shape[1] <= 256 and dtype_name(weight) == "float32"
    if weight.dtype != columns.dtype or not (shallow or is_light(weight, columns)):
        return None
    ending = fuse(launcher, _ending, (columns, bias), (False, False), (activation,))
    return Dense(ending, activation is None, matmul) if ending else None


def _ending(x: Array, bias: Array, activation: Activation | None) -> tuple[Array]:
    return (activation(x + bias) if activation else x + bias,)
