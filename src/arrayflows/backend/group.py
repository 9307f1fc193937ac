"""The devices and processes that share one fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from arrayflows.backend.protocol import Array, Backend, Program


@dataclass(frozen=True)
class Group:
    """Processes that hold the same weights, and each a shard of the data.

    This class is the group of one. A backend that trains on more subclasses it.
    Every process must call `gather`, and compiled programs, in the same order.

    Attributes:
        backend: The framework that they all use.
        rank: This process's number, from 0.
        size: The number of processes.
        devices: How many devices each process divides its batches among.
    """

    backend: "Backend"
    rank: int = 0
    size: int = 1
    devices: int = 1

    def gather_bytes(self, data: np.ndarray) -> np.ndarray:
        """Stack every process's vector of uint8, on the host."""
        return data[None]

    def compile(self, program: "Program", shared: int) -> "Program":
        """Compile a program that every device runs on its own rows.

        `fixed`, the first `shared` inputs and the outputs are alike on all devices,
        as `share` makes them. The other inputs hold this process's rows.
        """
        return self.backend.compile(program)

    def sum(self, x: "Array") -> "Array":
        """Inside such a program, add up `x` over all devices. It may overwrite `x`."""
        return x

    def share(self, x: "Array") -> "Array":
        """Give every device an array that all processes hold alike."""
        return x

    def local(self, x: "Array") -> "Array":
        """Undo `share`."""
        return x

    def gather(self, values: object) -> np.ndarray:
        """Stack every process's numbers, exactly, whatever types the backend has."""
        array = np.asarray(values)
        stacked = self.gather_bytes(array.flatten().view(np.uint8))
        return stacked.view(array.dtype).reshape(self.size, *array.shape)

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails in any process, raise in all, so that none waits on."""
        try:
            yield
        except Exception:
            self.gather(True)
            raise
        if failed := np.flatnonzero(self.gather(False)).tolist():
            raise RuntimeError(f"The fit failed in process {failed[0]}; see its error.")
