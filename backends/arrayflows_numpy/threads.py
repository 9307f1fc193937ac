"""Spreading tasks over the cores."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from arrayflows.backend.rows import in_turn


def cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "arrayflows")


def share(task: Callable[[int], None], items: range, threads: int) -> None:
    """Call `task` on each item, from this thread and `threads - 1` others."""
    pending = iter(items)

    def work() -> None:
        try:
            in_turn(task, pending)
        finally:
            for _ in pending:  # after an error or Ctrl-C, stop the others too
                pass

    helpers = [_pool().submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _libraries() -> list[Any]:
    if find_spec("threadpoolctl") is None:
        return []
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Blas:
    """BLAS's limit on threads, which is the whole process's.

    Its own threads gain little on a flow's small products, and spin against each other
    on busy cores. So it is held to one, and its limit says how many of ours to use.
    """

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limits: list[int] = []

    def threads(self) -> int:
        """The limit that the user has set."""
        with self._lock:
            return min(self._limits if self._holders else self._read(), default=1)

    def _read(self) -> list[int]:
        return [library.get_num_threads() for library in _libraries()]

    def _write(self, limits: list[int]) -> None:
        for library, limit in zip(_libraries(), limits, strict=False):
            library.set_num_threads(limit)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold it to one thread, until the last of all callers is done."""
        with self._lock:
            if not self._holders:
                self._limits = self._read()
                self._write([1] * len(self._limits))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._write(self._limits)

    def forget_holders(self) -> None:
        """For a forked child, which has none of its parent's threads."""
        if self._holders:
            self._write(self._limits)
        self._lock, self._holders = threading.Lock(), 0


BLAS = _Blas()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BLAS.forget_holders)
    os.register_at_fork(after_in_child=_pool.cache_clear)
