"""Replaying all the launches of a program with one call, as a CUDA graph.

A graph reads a program's fixed arrays where they lie, so it is found by their
addresses and never holds stale values. Inputs are copied in and outputs copied out.
That leaves nothing of value in a graph's memory between calls, so all the graphs of
a device share one pool, and take turns.
"""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from arrayflows.autodiff.replay import Function
from arrayflows.backend import Array, Program

PATIENCE = 2  # plain calls before a capture, which costs as much as several
MAX_VERSIONS = 64
MAX_POOL_BYTES = 2**30
# Larger inputs keep the GPU busy without a graph.
MAX_BATCH_ENTRIES = 2**18
MAX_ENTRIES = 2**24


class Graph(NamedTuple):
    """A captured replay, and the arrays that it reads from and writes to."""

    launch: Callable[[], object]
    inputs: Sequence[Array]
    outputs: Sequence[Array]


@dataclass
class Version:
    """What is known of one program on one set of fixed arrays and input shapes.

    Attributes:
        replay: Its record, which keeps the constants that the graph reads alive.
    """

    calls: int = 0
    replay: Function | None = None
    graph: Graph | None = None


class Graphs(ABC):
    """The graphs of one device. A subclass supplies its framework's calls."""

    def __init__(self) -> None:
        self.versions: OrderedDict[Hashable, Version] = OrderedDict()
        self.enabled = os.environ.get("ARRAYFLOWS_CUDA_GRAPHS") != "0"
        self._turn = threading.RLock()
        self._recording = False  # by the thread whose turn it is

    @abstractmethod
    def key(self, fixed: Sequence[Array], inputs: Sequence[Array]) -> Hashable:
        """Every array's layout, the fixed ones' addresses, and any global settings."""

    @abstractmethod
    def record(self, function: Function, arrays: Sequence[Any]) -> Function | None:
        """The recorder of `replaying`."""

    @abstractmethod
    def is_capturing(self) -> bool:
        """Whether the current stream is already being captured."""

    @abstractmethod
    def pooled(self) -> AbstractContextManager[Any]:
        """Allocate from the graphs' pool, and queue work on a stream of their own."""

    @abstractmethod
    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], object], Any]:
        """Capture `work` on the current stream. Returns the launch, and its result."""

    @abstractmethod
    def pool_bytes(self) -> int:
        """The size of the pool."""

    @abstractmethod
    def renew_pool(self) -> None:
        """Give the pool back, once the GPU has finished with it, and start another."""

    @abstractmethod
    def empty_like(self, x: Array) -> Array:
        """Allocate an array with the axes in the order of those of `x`."""

    @abstractmethod
    def copy(self, targets: Sequence[Array], sources: Sequence[Array]) -> None:
        """Copy arrays on the current stream."""

    @abstractmethod
    def in_order(self, work: Callable[[], Any]) -> Any:
        """Queue `work` on the current stream, after all that came through here."""

    def run(
        self, program: Program, fixed: tuple[Array, ...], inputs: Sequence[Array | None]
    ) -> tuple[Array, ...]:
        """Call `program(fixed, *inputs)`, through a graph if that is worth having."""
        given = _given(inputs)
        if not self.enabled or self.is_capturing():
            return program(fixed, *inputs)
        key = program, tuple([x is None for x in inputs]), self.key(fixed, given)
        with self._turn:
            # A record cannot see a graph's launch, so a call within one runs plainly.
            version = Version() if self._recording else self._version(key)
            if version.calls == PATIENCE + 1 and _is_small(given):
                self._prepare(version, program, fixed, inputs)
            if graph := version.graph:
                return self.in_order(lambda: self._launch(graph, given))
            if replay := version.replay:
                return self.in_order(lambda: replay(*fixed, *self._copies(inputs)))
        return program(fixed, *inputs)

    def _version(self, key: Hashable) -> Version:
        version = self.versions.pop(key, None) or Version()
        self.versions[key] = version
        if len(self.versions) > MAX_VERSIONS:
            self.versions.popitem(last=False)
        version.calls += 1
        return version

    def _launch(self, graph: Graph, inputs: Sequence[Array]) -> tuple[Array, ...]:
        self.copy(graph.inputs, inputs)
        graph.launch()
        return self._copies(graph.outputs)

    def _copies(self, arrays: Sequence[Array | None]) -> tuple[Array, ...]:
        copies = tuple([x if x is None else self.empty_like(x) for x in arrays])
        self.copy(_given(copies), _given(arrays))
        return copies

    def _prepare(
        self,
        version: Version,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Array | None],
    ) -> None:
        """Capture only a record, as it reads no values and no arrays unknown to us."""
        replay = version.replay = self.in_order(
            lambda: self._record(program, fixed, inputs)
        )
        if replay is None:
            return
        # If it calls something that a graph cannot hold, it stays a replay.
        with suppress(RuntimeError, MemoryError), self.pooled():
            version.graph = self._graph(partial(replay, *fixed), inputs)
        if self.pool_bytes() > MAX_POOL_BYTES:
            version.graph = None
            for key in [key for key, each in self.versions.items() if each.graph]:
                del self.versions[key]
            self.renew_pool()

    def _record(
        self, program: Program, fixed: tuple[Array, ...], inputs: Sequence[Array | None]
    ) -> Function | None:
        """Record on copies: a record may assume strides, and a graph reads copies."""
        count, self._recording = len(fixed), True
        try:
            return self.record(
                lambda *arrays: program(arrays[:count], *arrays[count:]),
                (*fixed, *self._copies(inputs)),
            )
        finally:
            self._recording = False

    def _graph(self, replay: Function, inputs: Sequence[Array | None]) -> Graph:
        own = [x if x is None else self.empty_like(x) for x in inputs]
        launch, outputs = self.capture(lambda: replay(*own))
        return Graph(launch, _given(own), outputs)


def _given(arrays: Sequence[Array | None]) -> list[Array]:
    return [x for x in arrays if x is not None]


def _is_small(inputs: Sequence[Array]) -> bool:
    sizes = [(math.prod(x.shape), x.ndim) for x in inputs]
    batch = sum(size for size, ndim in sizes if ndim > 1)
    total = sum(size for size, _ in sizes)
    return batch <= MAX_BATCH_ENTRIES and 0 < total <= MAX_ENTRIES
