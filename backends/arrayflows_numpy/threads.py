"""Spreading chunks of rows over the cores."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from arrayflows.backend.rows import in_turn

_CONTROLLABLE = find_spec("threadpoolctl") is not None
_busy = threading.Lock()


def cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "arrayflows")


def _reset() -> None:
    """A forked child has none of its parent's threads."""
    global _busy
    _busy = threading.Lock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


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


@contextmanager
def all_cores() -> Iterator[bool]:
    """Whether this caller may use them. Limits are process-wide, so only one may."""
    lock = _busy
    free = lock.acquire(blocking=False)
    try:
        yield free
    finally:
        if free:
            lock.release()


def in_parallel(task: Callable[[int], None], items: range) -> None:
    """Share items among the threads that BLAS may use, and hold BLAS to one each."""
    with all_cores() as free:
        if not (free and _CONTROLLABLE):
            return in_turn(task, items)
        threads = max((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1):
            return share(task, items, threads)
