"""The gradient of a whole call, taken by a stand-in for a framework's own autograd."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from arrayflows.backend import Array, Backend, Program

# Beyond so many multiplications, repeating the forward pass costs more than it saves.
MOST_WORK = 10**8


@dataclass(frozen=True)
class HostCall:
    """A program as one operation, on its weights and then on those inputs it is given.

    It is not cut into chunks for threads, because the framework's own still spin.

    Attributes:
        backend: The owner of those operands.
        host: Its stand-in.
        plain, compiled: The program as written, and compiled for the stand-in.
        count: How many of the operands are weights.
        missing: The last inputs, which are None.
        wanted: Whether each operand needs its gradient.
        work: The multiplications in a call.
    """

    backend: Backend
    host: Backend
    plain: Program
    compiled: Program
    count: int
    missing: tuple[None, ...]
    wanted: tuple[bool, ...]
    work: int

    def as_written(self, *operands: Array) -> tuple[Array, ...]:
        """The results, in operations that the backend itself can follow."""
        return self.plain(
            operands[: self.count], *operands[self.count :], *self.missing
        )

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        return self._run(self.compiled, operands, *self.missing)

    def pull_back(self, seeds: Sequence[Array], *operands: Array) -> list[Array | None]:
        """The operands' gradients, from those of the results."""
        program = _backward(self.host, self.plain, self.missing, self.wanted)
        gradients = iter(self._run(program, (*operands, *seeds)))
        return [next(gradients) if wanted else None for wanted in self.wanted]

    def _run(self, program: Program, arrays: Sequence[Array], *rest: Any) -> Any:
        views = tuple(map(self.backend.to_numpy, arrays))
        with self.host.alone(self.work):
            results = program(views[: self.count], *views[self.count :], *rest)
        # A rule may hand on a read-only view, or one array twice.
        return self.backend.adopt([np.array(x, order="C") for x in results])


@lru_cache(maxsize=256)
def _backward(
    host: Backend, plain: Program, missing: tuple[None, ...], wanted: tuple[bool, ...]
) -> Program:
    chosen = [index for index, flag in enumerate(wanted) if flag]

    def program(weights: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        arrays, count = (*weights, *inputs), len(weights)
        operands, seeds = arrays[: len(wanted)], arrays[len(wanted) :]

        def weighted_sum(varied: list[Array]) -> Array:
            given = dict(enumerate(operands)) | dict(zip(chosen, varied, strict=True))
            new = tuple(given.values())
            pairs = zip(plain(new[:count], *new[count:], *missing), seeds, strict=True)
            return sum(host.xp.sum(result * seed) for result, seed in pairs)

        varied = [operands[index] for index in chosen]
        return tuple(host.value_and_grad(weighted_sum, varied)[1])

    return host.compile(program)
