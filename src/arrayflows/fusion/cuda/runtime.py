"""The little that a framework must do to launch our kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arrayflows.backend import Array, Program, Shape

THREADS = 256


def kernel_source(
    dtype: str, words: int, helpers: str, body: str, bounds: int = 1
) -> str:
    """Complete a kernel named `run`, whose one argument is `words` 64-bit integers.

    `bounds` is how many blocks must fit on a multiprocessor together.
    """
    return f"""\
typedef {"float" if dtype == "float32" else "double"} real;
typedef long long word;
struct Words {{ word at[{words}]; }};
#define THREADS {THREADS}
{helpers}
extern "C" __global__ void __launch_bounds__(THREADS, {bounds})
run(const Words words) {{
{body}
}}
"""


def blocks_for(count: int, each: int = THREADS) -> int:
    """How many blocks of `each` cover `count`."""
    return -(-count // each)


@dataclass(frozen=True)
class Compiled:
    """What `Backend.compile` returns, so that `map_rows` can see the program itself."""

    plain: Program
    fast: Program

    def __call__(self, *arguments: Any) -> tuple[Array, ...]:
        return self.fast(*arguments)


class Runtime(ABC):
    """One framework's memory and streams."""

    @abstractmethod
    def address(self, x: Array) -> int:
        """Where the first element of `x` lies."""

    @abstractmethod
    def strides(self, x: Array) -> Shape:
        """The strides of `x`, in elements."""

    @abstractmethod
    def contiguous(self, arrays: Sequence[Array]) -> bool:
        """Whether all these arrays are in row-major order, without gaps."""

    @abstractmethod
    def empty(self, shape: Shape, like: Array) -> Array:
        """Allocate a contiguous array with the type and device of `like`."""

    @abstractmethod
    def launch(
        self, source: str, blocks: int, words: Sequence[int], like: Array
    ) -> None:
        """Queue a `kernel_source` on the current stream of the device of `like`."""
