"""Spreading chunks of rows over torch's threads."""

import threading
from collections.abc import Callable

import torch

from arrayflows.backend.rows import in_turn
from arrayflows_numpy.threads import share

_busy = threading.Lock()  # the limit is the whole process's, so only one may set it


def in_parallel(task: Callable[[int], None], items: range) -> None:
    """Share items among the threads that torch may use, and hold torch to one each."""
    inference, threads = torch.is_inference_mode_enabled(), torch.get_num_threads()

    def alone(item: int) -> None:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        with torch.inference_mode(inference):  # each thread has its own mode
            task(item)

    if threads == 1 or not _busy.acquire(blocking=False):
        return in_turn(task, items)
    try:
        return share(alone, items, threads)
    finally:
        torch.set_num_threads(threads)
        _busy.release()
