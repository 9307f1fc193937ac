"""Launching kernels and graphs through CuPy."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

import cupy
import numpy as np

from arrayflows.autodiff.node import Node
from arrayflows.autodiff.replay import Function, record_on_tape
from arrayflows.backend import Array, Shape
from arrayflows.fusion.cuda.graphs import Graphs
from arrayflows.fusion.cuda.runtime import THREADS, Runtime
from arrayflows_cupy.kernels import copy_all

_layout = attrgetter("shape", "strides", "dtype")
_address = attrgetter("data.ptr")


@cache  # a graph may hold any of them
def _kernel(source: str) -> Any:
    return cupy.RawKernel(source, "run")


class CupyRuntime(Runtime):
    """Works on the device of its arrays, whichever is current."""

    def address(self, x: Array) -> int:
        return x.data.ptr

    def strides(self, x: Array) -> Shape:
        return tuple([stride // x.itemsize for stride in x.strides])

    def contiguous(self, arrays: Sequence[Array]) -> bool:
        return all(x.flags.c_contiguous for x in arrays)

    def empty(self, shape: Shape, like: Array) -> Array:
        with like.device:
            return cupy.empty(shape, like.dtype)

    def launch(
        self, source: str, blocks: int, words: Sequence[int], like: Array
    ) -> None:
        # CuPy passes a NumPy array of one element by value.
        packed = np.array(words, np.int64).view(f"V{8 * len(words)}")
        with like.device:
            _kernel(source)((blocks,), (THREADS,), (packed,))


RUNTIME = CupyRuntime()


class CupyGraphs(Graphs):
    """Made, and used, while its device is current."""

    def __init__(self, node: type[Node]) -> None:
        super().__init__()
        self.node, self.pool = node, cupy.cuda.MemoryPool(self._allocate)
        self.blocks: list[Any] = []
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.finished = cupy.cuda.Event(disable_timing=True)

    def _allocate(self, size: int) -> Any:
        """Hold each block: a pool that runs short drops idle ones, which graphs use."""
        self.blocks.append(block := cupy.cuda.Memory(size))
        return cupy.cuda.MemoryPointer(block, 0)

    def key(self, fixed: Sequence[Array], inputs: Sequence[Array]) -> Hashable:
        return *map(_address, fixed), *map(_layout, (*fixed, *inputs))

    def record(self, function: Function, arrays: Sequence[Any]) -> Function | None:
        return record_on_tape(self.node, function, arrays)

    def is_capturing(self) -> bool:
        return cupy.cuda.get_current_stream().is_capturing()

    @contextmanager
    def pooled(self) -> Iterator[None]:
        with self.stream, cupy.cuda.using_allocator(self.pool.malloc):
            yield

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], object], Any]:
        self.stream.begin_capture()
        try:
            result = work()
        finally:
            graph = self.stream.end_capture()
        return graph.launch, result

    def pool_bytes(self) -> int:
        return sum(block.size for block in self.blocks)

    def renew_pool(self) -> None:
        self.finished.synchronize()
        self.pool.free_all_blocks()
        self.pool, self.blocks = cupy.cuda.MemoryPool(self._allocate), []

    def empty_like(self, x: Array) -> Array:
        return cupy.empty_like(x)

    def copy(self, targets: Sequence[Array], sources: Sequence[Array]) -> None:
        copy_all(RUNTIME, targets, sources)

    def in_order(self, work: Callable[[], Any]) -> Any:
        stream = cupy.cuda.get_current_stream()
        stream.wait_event(self.finished)
        try:
            return work()
        finally:
            self.finished.record(stream)
