"""Spreading tasks over the cores."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from importlib.util import find_spec
from typing import Any

from arrayflows.backend.rows import in_turn

# How many threads the work now in hand may still spread over.
spare = ContextVar("arrayflows_spare", default=1)


def cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "arrayflows")


def share(task: Callable[[int], object], items: range, threads: int) -> None:
    """Call `task` on each item, from this thread and `threads - 1` others."""
    pending = iter(items)

    def work() -> None:
        token = spare.set(1)
        try:
            in_turn(task, pending)
        finally:
            spare.reset(token)
            for _ in pending:  # after an error or Ctrl-C, stop the others too
                pass

    helpers = []
    with suppress(RuntimeError):  # the pool closes as soon as the main thread ends
        for _ in range(min(threads, len(items)) - 1):
            helpers.append(_pool().submit(copy_context().run, BLAS.held()(work)))
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _libraries() -> Any:
    """The BLAS libraries that are loaded, or None if they cannot be controlled."""
    if find_spec("threadpoolctl") is None:
        return None
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _limits() -> list[int]:
    libraries = _libraries().lib_controllers if _libraries() else []
    return [library.get_num_threads() or 1 for library in libraries]


class _Blas:
    """BLAS's limit on threads.

    Its own threads gain little on a flow's small products, and spin against each other
    on busy cores. So it is held to one, and its limit says how many of ours to use.

    In some builds the limit is the whole process's, and in others each thread's. Both
    are served if every thread lowers what it finds raised, and undoes only that.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holds: dict[ExitStack, int] = {}  # what puts each limit back

    def threads(self) -> int:
        """The limit that the user has set."""
        with self._lock:
            return self._highest(_limits())

    def _highest(self, limits: list[int]) -> int:
        return max([min(limits, default=1), *self._holds.values()])

    @contextmanager
    def held(self) -> Iterator[int]:
        """Hold it to one thread, and yield the limit that the user has set."""
        undo = ExitStack()
        try:
            with self._lock:
                threads = self._highest(limits := _limits())
                if max(limits, default=1) > 1:
                    # After a bare `set_num_threads`, threadpoolctl would ignore every
                    # other thread for good.
                    undo.enter_context(_libraries().limit(limits=1))
                    self._holds[undo] = min(limits)
            yield threads
        finally:
            with self._lock:
                self._holds.pop(undo, None)
                undo.close()

    def forget_holders(self) -> None:
        """For a forked child, which has none of its parent's threads."""
        self._lock = threading.Lock()
        while self._holds:
            self._holds.popitem()[0].close()


BLAS = _Blas()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BLAS.forget_holders)
    os.register_at_fork(after_in_child=_pool.cache_clear)
