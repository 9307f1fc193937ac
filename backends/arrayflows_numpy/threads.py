"""Spreading chunks of rows over the cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from typing import Any

from arrayflows.backend.rows import in_turn

_busy = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "arrayflows")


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


def in_parallel(task: Callable[[int], None], items: range) -> None:
    """Share out the items among as many threads as BLAS may use, with one BLAS thread each.

    That limit holds for the whole process, so only one caller at a time sets it.
    """
    if (
        len(items) < 2
        or not find_spec("threadpoolctl")
        or not _busy.acquire(blocking=False)
    ):
        return in_turn(task, items)
    try:
        threads = max((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1):
            share(task, items, threads)
    finally:
        _busy.release()
