"""Spreading chunks of rows over torch's threads."""

from collections.abc import Callable

import torch

from arrayflows.backend.rows import in_turn
from arrayflows_numpy.threads import all_cores, share


def in_parallel(task: Callable[[int], None], items: range) -> None:
    """Share items among the threads that torch may use, and hold torch to one each."""
    inference = torch.is_inference_mode_enabled()

    def alone(item: int) -> None:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        with torch.inference_mode(inference):  # each thread has its own mode
            task(item)

    with all_cores() as free:
        if not free:
            return in_turn(task, items)
        threads = torch.get_num_threads()
        try:
            return share(alone, items, threads)
        finally:
            torch.set_num_threads(threads)
