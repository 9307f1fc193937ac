"""NumPy as a backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np

from arrayflows.autodiff.backend import TapeBackend
from arrayflows.autodiff.node import Node, RecordingNamespace, record
from arrayflows.autodiff.replay import replaying
from arrayflows.backend import Array, Backend, Program, Random
from arrayflows.backend.rows import map_chunks, row_work
from arrayflows.fusion.trace import fuse
from arrayflows_numpy import bulk, kernels, native
from arrayflows_numpy.chunks import chunk_size, count_pieces, staggered
from arrayflows_numpy.namespace import Shortcuts
from arrayflows_numpy.native.planned import Planned
from arrayflows_numpy.native.replay import record_natively
from arrayflows_numpy.random import NumpyRandom
from arrayflows_numpy.threads import BLAS, cores, share, spare

# With fewer multiplications than this in all, BLAS would start no threads of its own.
BLAS_WORK = 2**20


class NumpyNode(Node):
    """A recorded NumPy array."""

    __slots__ = ()
    xp = RecordingNamespace(Shortcuts())


class NumpyBackend(TapeBackend):
    """Gradients from the tape, native replays, and threads over chunks of rows."""

    name, version = "numpy", np.__version__
    native = np
    node = NumpyNode
    xp = NumpyNode.xp
    array_types = (np.ndarray, np.generic, NumpyNode, Planned)

    def __init__(self, most_threads: Callable[[], int] = cores) -> None:
        self._most_threads = most_threads
        # glibc hands freed memory back to the system, to be faulted in again at every
        # step, until it has seen a block this large come and go.
        np.empty(31 << 20, np.uint8)

    def asarray(self, x: Array, device: str | None = None) -> Array:
        return x if isinstance(x, Node) else np.asarray(x)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x)

    def scalar(self, value: float, like: Array) -> Array:
        return np.asarray(value, like.dtype)

    def random(self, rng: Any, device: str | None) -> Random:
        if rng is None or isinstance(rng, np.random.RandomState):
            rng = (rng or np.random).randint(2**32, size=4, dtype=np.uint32)
        elif not isinstance(rng, Integral | np.random.Generator):
            raise TypeError(f"rng must be a seed or a NumPy generator, not {rng!r}.")
        return NumpyRandom(np.random.default_rng(rng), self.in_parallel)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        # NaN and infinity are results here, as in other frameworks, not accidents.
        with np.errstate(all="ignore"):
            return function(*args)

    def stand_in(self) -> Backend:
        return self

    def adopt(self, arrays: Sequence[np.ndarray]) -> tuple[Array, ...]:
        return tuple(map(np.asarray, arrays))  # NumPy makes scalars; a routine does not

    def compile(self, program: Program) -> Program:
        if not native.AVAILABLE:
            return partial(self.call, super().compile(program))
        recorder = partial(record_natively, self.node)
        layout = attrgetter("shape", "strides", "dtype", "flags.aligned")
        replayed = partial(replaying, recorder=recorder, describe=layout)
        return partial(self.call, bulk.compile_both(replayed, program))

    def map_rows(
        self,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Array | None],
        width: int,
    ) -> tuple[Array, ...]:
        first: Array = inputs[0]
        rows = first.shape[0]
        if (work := rows * row_work(fixed, width)) < BLAS_WORK:
            return program(fixed, *inputs)
        size = chunk_size(rows, fixed, width)
        if large := bulk.is_large(first, work):
            size, inputs = staggered(size), [bulk.in_full(x, rows) for x in inputs]
        with self._alone(in_bulk=large):
            return map_chunks(np, program, fixed, inputs, size, self.in_parallel)

    def count_pieces(self, rows: int, weights: Sequence[Array], width: int) -> int:
        return count_pieces(rows, weights, width, self._threads())

    def in_parallel(self, task: Callable[[int], None], items: range) -> None:
        share(task, items, spare.get() if spare.get() > 1 else self._threads())

    def alone(self, work: int) -> AbstractContextManager[Any]:
        return nullcontext() if work < BLAS_WORK else self._alone(in_bulk=True)

    @contextmanager
    def _alone(self, in_bulk: bool) -> Iterator[None]:
        with BLAS.held() as limit, bulk.running(in_bulk):
            token = spare.set(min(limit, self._most_threads()))
            try:
                yield
            finally:
                spare.reset(token)

    def _threads(self) -> int:
        return min(BLAS.threads(), self._most_threads())

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        if native.AVAILABLE and (
            fused := fuse(kernels.Launcher, function, operands, stacked, options)
        ):
            return record("fused", fused, tuple(operands))
        return super().elementwise(function, operands, stacked, options)

    def dense(
        self,
        weight: Array,
        columns: Array,
        bias: Array,
        activation: Callable[[Array], Array] | None = None,
    ) -> Array:
        if (result := bulk.dense(weight, columns, bias, activation)) is not None:
            return result
        return super().dense(weight, columns, bias, activation)

    def special(self, name: str) -> Callable[[Array], Array]:
        from scipy import special  # slow to import, and seldom needed

        return getattr(special, name)

    def solve_triangular(self, matrix: Array, columns: Array, lower: bool) -> Array:
        return record("solve_triangular", _solve_triangular, (matrix, columns, lower))


@cache
def stand_in(most_threads: Callable[[], int]) -> NumpyBackend | None:
    """Carry out `Backend.stand_in`, within a framework's own limit on threads."""
    return NumpyBackend(most_threads) if native.AVAILABLE else None


def _solve_triangular(matrix: Array, columns: Array, lower: bool) -> Array:
    """SciPy has a triangular solve, but its own BLAS threads would fight NumPy's."""
    # Reversed, a lower triangle is an upper one, in which LAPACK never swaps rows.
    order = slice(None, None, -1 if lower else 1)
    upper = np.triu(matrix[..., order, order])
    singular = (np.diagonal(upper, axis1=-2, axis2=-1) == 0).any(-1)[..., None, None]
    upper = np.where(singular, np.nan, upper)  # a result, where LAPACK would raise
    if columns.shape[-1] <= matrix.shape[-1]:
        return np.linalg.solve(upper, columns[..., order, :])[..., order, :]
    return np.linalg.inv(upper)[..., order, order].copy() @ columns
