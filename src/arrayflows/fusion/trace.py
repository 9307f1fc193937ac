"""From an elementwise function to the scalar operations of its two kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.autodiff.node import Node, history, map_nodes, record, value_of
from arrayflows.autodiff.reverse import sweep
from arrayflows.backend import Array, get_backend
from arrayflows.backend.transfer import dtype_name

# What a kernel may contain. A function that needs more runs unfused.
OPERATIONS = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "where"}
    | {"sqrt", "exp", "expm1", "log", "log1p", "tanh"}
    | {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
    | {"logical_and", "logical_or", "logical_not"}
)


def _maximum(xp: Any, a: Array, b: Array) -> Array:
    """A NaN on either side comes through."""
    return xp.where(a != a, a, xp.where(a > b, a, b))


def _logaddexp(xp: Any, a: Array, b: Array) -> Array:
    larger, smaller = xp.where(a > b, a, b), xp.where(a > b, b, a)
    return larger + xp.log1p(xp.exp(xp.where(a == b, 0.0, smaller - larger)))


# Operations that are fused as combinations of those above.
_COMPOSITES: dict[str, Callable[..., Any]] = {
    "positive": lambda xp, x: x,
    "stop_gradient": lambda xp, x: x,
    "isnan": lambda xp, x: x != x,
    "isfinite": lambda xp, x: x - x == 0,
    "square": lambda xp, x: x * x,
    "abs": lambda xp, x: xp.where(x <= 0, 0 - x, x),
    "relu": lambda xp, x: xp.where(x <= 0, 0.0, x),
    "sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "maximum": _maximum,
    "minimum": lambda xp, a, b: -_maximum(xp, -a, -b),
    "logaddexp": _logaddexp,
    "zeros_like": lambda xp, x: x.dtype.type(0),
    "ones_like": lambda xp, x: x.dtype.type(1),
    "full_like": lambda xp, x, value: (
        value if isinstance(value, Node) else x.dtype.type(value)
    ),
}


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function of scalars, to be applied to every element of some arrays.

    Attributes:
        inputs: For each operand its node, or a tuple of nodes if it is stacked.
        outputs: Likewise for the results, any of which may be a constant.
        dtype: "float32" or "float64".
    """

    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    dtype: str

    def rewritten(self, table: Mapping[str, Callable[..., Any]]) -> "Kernel":
        """Replace each operation named in `table` by `table[name](xp, *args)`."""
        new: dict[Node, Any] = {}
        for node in history(self.outputs):
            args = map_nodes(node.args, new.__getitem__)
            if node.name is None:
                new[node] = node
            elif node.name in table:
                new[node] = table[node.name](node.xp, *args)
            else:
                new[node] = record(node.name, node.function, args, node.kwargs)
        return Kernel(self.inputs, map_nodes(self.outputs, new.__getitem__), self.dtype)


def scalars(group: Any) -> tuple[Any, ...]:
    """The scalars of one entry of a kernel's inputs or outputs."""
    return group if isinstance(group, tuple) else (group,)


def trace(
    function: Callable[..., tuple[Array, ...]],
    sizes: tuple[int | None, ...],
    options: tuple[Any, ...],
    dtype: str,
    backward: bool = False,
) -> Kernel | None:
    """Trace `function(*operands, *options)`, or return None if it cannot be fused.

    `sizes` gives the last axis of each stacked operand, and None for the others.
    The backward kernel maps the operands and the results' gradients to the
    operands' gradients. It repeats the forward pass, which is cheaper than
    storing it.
    """
    cls = get_backend("numpy").node  # type: ignore[attr-defined]

    def symbols(size: int | None = None) -> Any:
        if size is None:
            return cls(np.dtype(dtype).type(0.5), symbolic=True)
        return tuple([symbols() for _ in range(size)])

    inputs = tuple([symbols(size) for size in sizes])
    with np.errstate(all="ignore"):
        try:
            outputs = tuple(function(*inputs, *options))
            if backward:
                seeds = tuple([symbols() for _ in outputs])
                inputs, outputs = inputs + seeds, _gradients(inputs, outputs, seeds)
            kernel = Kernel(inputs, outputs, dtype).rewritten(_COMPOSITES)
        except Exception:
            return None  # it needs real arrays; a true error will come again
    fits = all(_fits(node, dtype) for node in history(kernel.outputs) if node.name)
    results = [x for group in kernel.outputs for x in scalars(group)]
    numbers = all(getattr(x, "shape", ()) == () for x in results)
    return kernel if numbers and fits else None


def _fits(node: Node, dtype: str) -> bool:
    """Whether a kernel, which holds only flags and one floating type, can do this."""
    if node.name not in OPERATIONS or node.kwargs or node.dtype not in (dtype, bool):
        return False
    flags = [np.result_type(map_nodes(arg, value_of)).kind == "b" for arg in node.args]
    if node.name == "where":
        return flags == [True, False, False]
    return all(flags) if node.name.startswith("logical") else not any(flags)


def _gradients(inputs: Any, outputs: Any, seeds: Any) -> tuple[Any, ...]:
    flat = [node for group in inputs for node in scalars(group)]
    found = dict(zip(flat, sweep(outputs, seeds, flat), strict=True))
    return map_nodes(inputs, lambda node: 0.0 if found[node] is None else found[node])


Launcher = Callable[[Kernel], Callable[..., tuple[Array, ...]]]
Signature = tuple[Callable[..., Any], tuple[int | None, ...], tuple[Any, ...], str]


class Fused:
    """An elementwise function that runs as one kernel, and its gradient as another.

    Args:
        launcher: Turns a kernel into a function of one framework's arrays.
        signature: The arguments of `trace`.
    """

    def __init__(
        self, launcher: Launcher, kernel: Kernel, signature: Signature
    ) -> None:
        self._launcher, self._signature = launcher, signature
        self._forward, self.results = launcher(kernel), len(kernel.outputs)

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        return self._forward(*operands)

    @cached_property
    def _backward(self) -> tuple[Callable[..., tuple[Array, ...]], list[int]]:
        """The backward launch, and which of its results is each operand's gradient."""
        kernel = trace(*self._signature, backward=True)
        if kernel is None:
            raise NotImplementedError(f"{self._signature[0]} has no fused gradient.")
        # The operands of a sum share one gradient, which need be stored only once.
        distinct = tuple({id(x): x for x in kernel.outputs}.values())
        positions = [[*map(id, distinct)].index(id(x)) for x in kernel.outputs]
        return self._launcher(replace(kernel, outputs=distinct)), positions

    def pull_back(self, seeds: Sequence[Array | None], *operands: Array) -> list[Array]:
        """The operands' gradients, at the full broadcast shape, from the results'."""
        (launch, positions), first = self._backward, operands[0]
        if any(g is None for g in seeds):
            zero = ops.namespace(first).zeros(
                (), dtype=first.dtype, device=first.device
            )
            seeds = [zero if g is None else g for g in seeds]
        gradients = record("a fused gradient", launch, (*operands, *seeds))
        return [gradients[position] for position in positions]


def fuse(
    launcher: Launcher,
    function: Callable[..., tuple[Array, ...]],
    operands: Sequence[Array],
    stacked: Sequence[bool],
    options: tuple[Any, ...],
) -> Fused | None:
    """Fuse a call of `Backend.elementwise`, or return None if it cannot be."""
    dtype = dtype_name(operands[0])
    if dtype not in ("float32", "float64") or len({x.dtype for x in operands}) > 1:
        return None
    pairs = zip(operands, stacked, strict=True)
    sizes = tuple([x.shape[-1] if split else None for x, split in pairs])
    return _fused(launcher, (function, sizes, options, dtype))


@lru_cache(maxsize=256)
def _fused(launcher: Launcher, signature: Signature) -> Fused | None:
    kernel = trace(*signature)
    return None if kernel is None else Fused(launcher, kernel, signature)
