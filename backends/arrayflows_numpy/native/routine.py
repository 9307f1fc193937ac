"""A plan with its memory laid out, ready to run on arrays of fixed layouts."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from arrayflows_numpy.native.joins import without_joins
from arrayflows_numpy.native.plan import Buffer, Detour, Plan, Step, View, address_of
from arrayflows_numpy.native.planned import Planned
from arrayflows_numpy.threads import share, spare

CACHE_LINE = 64
Arrays = list[np.ndarray]


class Routine:
    """Runs a plan, on arrays with the shapes, strides and types of its `inputs`.

    Nothing is shared between calls, so any number of threads may make them.
    """

    def __init__(
        self, plan: Plan, inputs: Sequence[View], outputs: Sequence[View]
    ) -> None:
        if not all(view.array.flags.aligned for view in inputs):
            raise NotImplementedError("NumPy's loops need aligned arrays.")
        # A call lists its inputs, its results, the scratch memory, and an anchor from
        # which the constants are measured.
        given = [view.buffer for view in inputs]
        results = {x.buffer: None for x in outputs if x.buffer not in given}
        self._results = [buffer.array.nbytes for buffer in results]
        self._homes = {x: (index, 0) for index, x in enumerate([*given, *results])}
        self._anchor = np.empty(1)
        self._kept: list[object] = []  # what the tables point into
        plan = without_joins(plan, self._homes)
        self._scratch = self._settle(plan, len(self._homes))
        self._stages = list(self._staged(plan))
        self._outputs = [self._viewer(view) for view in outputs]
        del self._homes  # and with them the arrays that stood for layouts

    def __call__(self, *inputs: Any) -> tuple[np.ndarray, ...]:
        arrays = [*map(np.asarray, inputs)]
        arrays += [np.empty(size, np.uint8) for size in self._results]
        memory = np.empty(self._scratch + CACHE_LINE, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
        arrays += memory[-address % CACHE_LINE :], self._anchor
        for stage in self._stages:
            stage(arrays)
        return tuple([view(arrays) for view in self._outputs])

    def _settle(self, plan: Plan, scratch: int) -> int:
        """Give every other buffer a home, and return the size of the scratch memory.

        A finished buffer's place is the next to be taken, while it is still in cache.
        """
        last = {x.buffer: step for step in plan for x in step.operands}
        vacant: defaultdict[int, list[int]] = defaultdict(list)
        total = 0
        for step in plan:
            buffers = dict.fromkeys(x.buffer for x in step.operands)
            for buffer in buffers:
                if buffer in self._homes:
                    continue
                if buffer.constant:
                    self._kept.append(buffer.array)
                    offset = buffer.address - address_of(self._anchor)
                    self._homes[buffer] = scratch + 1, offset
                    continue
                size = _rounded(buffer)
                if not vacant[size]:
                    vacant[size].append(total)
                    total += size
                self._homes[buffer] = scratch, vacant[size].pop()
            for buffer in buffers:
                index, offset = self._homes[buffer]
                if index == scratch and last[buffer] is step:
                    vacant[_rounded(buffer)].append(offset)
        return total

    def _staged(self, plan: Plan) -> Iterator[Callable[[Arrays], object]]:
        """Each run of short steps is one table. Others are stages of their own."""
        run: list[Step] = []
        for step in plan:
            if isinstance(step, Step) and len(step.parts()) == 1:
                run.append(step)
                continue
            yield from [self._table(run)] if run else []
            yield self._shared(step) if isinstance(step, Step) else self._detour(step)
            run = []
        yield from [self._table(run)] if run else []

    def _shared(self, step: Step) -> Callable[[Arrays], object]:
        tables = [self._table([part]) for part in step.parts()]
        parts = range(len(tables))
        return lambda arrays: share(lambda i: tables[i](arrays), parts, spare.get())

    def _table(self, steps: Sequence[Step]) -> Callable[[Arrays], object]:
        """Write steps in the form that `machine.interpreter` describes."""
        from arrayflows_numpy.native.machine import interpreter

        words = [0] * len(steps)
        links: list[int] = []  # the words that are to become addresses
        for number, (loop, operands, sizes, strides, repeats, *_) in enumerate(steps):
            start = words[number] = len(words)
            end = start + 6 + 3 * len(operands)
            words += (
                loop.function,
                loop.data,
                repeats,
                end,
                end + len(sizes),
                len(operands),
            )
            for buffer, offset, advance in operands:
                index, home = self._homes[buffer]
                words += index, home + offset, advance
            words += *sizes, *strides
            links += number, start + 3, start + 4
        table = np.array(words, np.int64)
        table[links] = address_of(table) + table.itemsize * table[links]
        self._kept += table, {step.loop for step in steps}
        return partial(interpreter(), address_of(table), len(steps))

    def _detour(self, detour: Detour) -> Callable[[Arrays], object]:
        function, views = detour.function, [*map(self._viewer, detour.operands)]
        return lambda arrays: function(*[view(arrays) for view in views])

    def _viewer(self, view: View) -> Callable[[Arrays], np.ndarray]:
        """How to make a view of a call's own arrays."""
        (index, home), x = self._homes[view.buffer], view.array
        shape, dtype, strides = x.shape, x.dtype, x.strides
        offset = home + view.offset if x.size else 0
        make: Any = np.ndarray if view.buffer.array.flags.forc else _view_past_gaps
        return lambda arrays: make(shape, dtype, arrays[index], offset, strides)


class Plannable:
    """Makes `write(plan, *planned)` a function of NumPy arrays, or of planned ones."""

    def __init__(self, write: Callable[..., tuple[Any, ...]]) -> None:
        self._write = write
        self._routines: dict[Any, Routine] = {}

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        if planned := [x for x in operands if type(x) is Planned]:
            plan = planned[0].plan
            return self._write(plan, *[Planned.of(plan, x) for x in operands])
        arrays = [x if x.flags.aligned else x.copy() for x in operands]
        key = tuple([(x.shape, x.strides, x.dtype) for x in arrays])
        if not (routine := self._routines.get(key)):
            if len(self._routines) > 256:
                self._routines.clear()
            plan = Plan()
            inputs = [Planned(plan, np.asarray(x)) for x in arrays]
            views = [[x.view for x in xs] for xs in (inputs, self(*inputs))]
            routine = self._routines[key] = Routine(plan, *views)
        return routine(*arrays)


def _view_past_gaps(
    shape: Any, dtype: np.dtype, owner: np.ndarray, offset: int, strides: Any
) -> np.ndarray:
    """As `numpy.ndarray`, for an input whose entries are not one block of memory."""
    start = address_of(owner) + offset, not owner.flags.writeable
    layout = {"shape": shape, "typestr": dtype.str, "strides": strides, "data": start}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner))


def _rounded(buffer: Buffer) -> int:
    """Round a size up by a quarter at most, so that more buffers can share a place."""
    unit = max(CACHE_LINE, 1 << max(buffer.array.nbytes.bit_length() - 3, 0))
    gap = CACHE_LINE  # or a loop may take neighbours to overlap, and shun SIMD
    return -(-buffer.array.nbytes // unit) * unit + gap
