"""A list of steps on arrays whose layouts are known, but not their values."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arrayflows_numpy.native.loops import Loop

# An inner loop shorter than this gives way to the longest axis.
SHORT = 12
# An operation on four axes or more is left to Python if it takes more steps than this.
MOST_STEPS = 512
# A long loop, such as Adam's, is shared among threads in parts of at least this length.
PART, MOST_PARTS = 2**17, 16


@dataclass(eq=False)
class Buffer:
    """Memory that a plan reads or writes.

    Attributes:
        array: Has its layout, but its values only if it is `constant`.
    """

    array: np.ndarray
    constant: bool = False

    def __post_init__(self) -> None:
        self.address = address_of(self.array)


def address_of(array: np.ndarray) -> int:
    """Where the first entry lies."""
    return array.__array_interface__["data"][0]


class View(NamedTuple):
    """Some entries of a buffer, as a view of its array."""

    buffer: Buffer
    array: np.ndarray

    @property
    def offset(self) -> int:
        """In bytes, from the buffer's first entry."""
        return address_of(self.array) - self.buffer.address


class Operand(NamedTuple):
    """Where a loop starts in a buffer, and how many bytes on at each repeat."""

    buffer: Buffer
    offset: int
    advance: int = 0


class Step(NamedTuple):
    """Calls of one loop.

    Attributes:
        spans: If entries along the last size are independent, each operand's stride.
        joins: Whether it copies a whole buffer to its place in a concatenation.
    """

    loop: Loop
    operands: list[Operand]
    sizes: Sequence[int]
    strides: Sequence[int]
    repeats: int = 1
    spans: Sequence[int] = ()
    joins: bool = False

    def parts(self) -> list["Step"]:
        """Steps that together do this one, and each repay a thread."""
        *outer, length = self.sizes
        count = min(length // PART, MOST_PARTS) if self.spans else 1
        if count < 2:
            return [self]
        ends = itertools.pairwise([length * i // count for i in range(count + 1)])
        return [
            self._replace(
                operands=[
                    x._replace(offset=x.offset + start * span)
                    for x, span in zip(self.operands, self.spans, strict=True)
                ],
                sizes=[*outer, stop - start],
            )
            for start, stop in ends
        ]


class Detour(NamedTuple):
    """A call that only Python can make: `function(*operands)` fills the last ones."""

    function: Callable[..., None]
    operands: list[View]


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]


class Plan(list[Step | Detour]):
    """The steps of a routine, in order."""

    def once(self, loop: Loop, views: Sequence[View], *walk: Any) -> None:
        """Call a loop that walks all its axes itself, given the rest of a `Step`."""
        if views[-1].array.size:
            self.append(Step(loop, [Operand(x.buffer, x.offset) for x in views], *walk))

    def each(self, loop: Loop, views: Sequence[View], any_axis: bool = False) -> None:
        """Apply a loop to views that broadcast to the last, which is its result.

        It runs along the result's innermost axis, unless `any_axis` will do: some of
        NumPy's loops go wrong on a result with gaps.
        """
        if any(_is_overwritten(view, views[-1]) for view in views[:-1]):
            raise NotImplementedError("NumPy would first copy this operand.")
        if views[-1].array.size:
            axes = _axes([view.array for view in views], leader=-1)
            kept = not any_axis or axes[0].size >= SHORT
            self._walk(loop, views, axes[:kept] + sorted(axes[kept:], reverse=True))

    def add_up(self, loop: Loop, terms: View, total: View) -> None:
        """Add terms to a total that broadcasts to them, in NumPy's own order."""
        if terms.array.size:
            axes = _axes([total.array, terms.array, total.array], leader=1)
            if not _has_one_order(axes):
                raise NotImplementedError("NumPy may add these terms in another order.")
            self._walk(loop, [total, terms, total], axes)

    def _walk(self, loop: Loop, views: Sequence[View], axes: Sequence[_Axis]) -> None:
        inner, outer, *others = axes
        if len(others) > 1 and math.prod([x.size for x in others]) > MOST_STEPS:
            raise NotImplementedError("The operands have too many axes.")
        spans = inner.strides if inner.strides[-1] else ()  # a sum has one target
        offsets = np.array([view.offset for view in views])
        buffers = [view.buffer for view in views]
        for index in itertools.product(*[range(axis.size) for axis in others]):
            starts = offsets + np.dot(index, [x.strides for x in others]).astype(int)
            operands = list(map(Operand, buffers, starts.tolist(), outer.strides))
            walk = [inner.size], inner.strides, outer.size, spans
            self.append(Step(loop, operands, *walk))


def _is_overwritten(source: View, target: View) -> bool:
    """Whether filling `target` may change entries of `source` before they are read."""
    a, b = source.array, target.array
    if source.buffer is not target.buffer or not np.may_share_memory(a, b):
        return False
    return (source.offset, a.shape, a.strides) != (target.offset, b.shape, b.strides)


def _has_one_order(axes: Sequence[_Axis]) -> bool:
    """Whether a sum is of one run of terms, or of the rows or columns of a matrix."""
    real = [axis.strides for axis in axes if axis.size > 1]
    summed = [total == 0 for total, *_ in real]
    plain = all(term > 0 for _, term, _ in real)
    return len(real) < 2 or (plain and sorted(summed) == [False, True])


def strides_of(array: np.ndarray, ndim: int = 0) -> list[int]:
    """Strides for `ndim` axes or more, which are zero where the array broadcasts."""
    pairs = zip(array.shape, array.strides, strict=True)
    return [0] * (ndim - array.ndim) + [stride * (size != 1) for size, stride in pairs]


def _axes(arrays: Sequence[np.ndarray], leader: int) -> list[_Axis]:
    """Two axes or more, from the leader's innermost, merged wherever all allow."""
    shape = arrays[leader].shape
    strides = zip(*[strides_of(x, len(shape)) for x in arrays], strict=True)
    given = [axis for axis in map(_Axis, shape, strides) if axis.size > 1]
    axes: list[_Axis] = []
    for axis in sorted(given, key=lambda axis: abs(axis.strides[leader])):
        if axes and axis.strides == tuple(
            [axes[-1].size * x for x in axes[-1].strides]
        ):
            axes[-1] = _Axis(axes[-1].size * axis.size, axes[-1].strides)
        else:
            axes.append(axis)
    return axes + [_Axis(1, (0,) * len(arrays))] * (2 - len(axes))
