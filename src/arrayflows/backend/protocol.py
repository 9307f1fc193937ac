"""The Backend protocol: everything that the Array API standard leaves out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol, TypeAlias

import numpy as np

from arrayflows.backend.convolution import ProductConvolution
from arrayflows.backend.group import Group
from arrayflows.backend.rows import chunk_rows, in_turn, join_blocks, map_chunks

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
# Called as program(fixed, *inputs). `fixed` is a tuple of arrays that many calls
# share, such as weights; an input may be None.
Program: TypeAlias = Callable[..., tuple[Array, ...]]

ADAM_DECAYS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


class Settled(tuple[np.ndarray, ...]):
    """Arrays that stay where they are, so that a program need describe them once."""

    @cached_property
    def layouts(self) -> str:
        """A string, because it keeps its hash and is compared at once."""
        return repr([(x.shape, x.strides, x.dtype.str) for x in self])


class Random(Protocol):
    """A stream of random arrays on one device. Each draw advances it."""

    def normal(self, shape: Shape, dtype: Any) -> Array:
        """Draw from the standard normal distribution."""

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        """Draw uniformly from [0, 1)."""

    def permutation(self, n: int) -> Array:
        """Shuffle the integers below `n`."""


class Backend(ABC):
    """One array framework.

    A subclass sets four attributes and writes the abstract methods; it can then
    evaluate and sample. It trains once it has `value_and_grad` and `adam`. The
    other methods have defaults that are correct, and are overridden for speed.

    Attributes:
        name: The name of the entry point.
        version: The framework's version.
        xp: Its Array API namespace.
        array_types: The classes of its arrays.
        rebinds: Whether an array can be given other memory, which outdates its views.
        is_compiling: If the framework has a compiler that traces Python bytecode,
            a function that says whether it is doing so now.
    """

    name: str
    version: str
    xp: Any
    array_types: tuple[type, ...]
    rebinds = False
    is_compiling: Callable[[], bool] | None = None

    def __repr__(self) -> str:
        return f"<{self.name} backend>"

    # Conversion and devices

    @abstractmethod
    def asarray(self, x: Array, device: str | None = None) -> Array:
        """Place a NumPy array, or one of this backend's, on a listed device."""

    @abstractmethod
    def to_numpy(self, x: Array) -> np.ndarray:
        """Bring an array to the host. The result may share its memory."""

    def from_dlpack(self, x: Array) -> Array:
        """Take over another framework's array without leaving its GPU."""
        return self.xp.from_dlpack(x)

    def to_dlpack(self, x: Array) -> Array:
        """Return `x` in a state that `from_dlpack` accepts."""
        return x

    def devices(self) -> list[str]:
        """List the devices by names such as "cpu" and "cuda:0"."""
        return ["cpu"]

    def device_of(self, x: Array) -> str | None:
        """Name the device of `x`, or None if it is on no single one."""
        return "cpu"

    def current(self, device: str | None) -> AbstractContextManager[Any]:
        """Make a device current, for a framework that computes on one at a time."""
        return nullcontext()

    def has_float64(self) -> bool:
        """Whether double precision is available."""
        return True

    def constant(self, values: tuple[int, ...], like: Array) -> Array:
        """Turn static indices or flags into an array beside `like`."""
        return self.asarray(np.asarray(values), self.device_of(like))

    def scalar(self, value: float, like: Array) -> Array:
        """Turn a number into an input for a compiled program, without waiting."""
        return self.xp.full((), value, dtype=like.dtype, device=like.device)

    # Random numbers, gradients and optimisation

    @abstractmethod
    def random(self, rng: Any, device: str | None) -> Random:
        """Open a stream from an integer seed, a native generator or None."""

    def value_and_grad(
        self, function: Callable[[list[Array]], Array], arrays: list[Array]
    ) -> tuple[Array, list[Array]]:
        """Evaluate a function of `arrays`, and for each the gradient of its sum."""
        raise NotImplementedError(
            f"The {self.name} backend has no gradients, so it cannot train. Fit on "
            f"another backend, then move the flow here with .to({self.name!r})."
        )

    def adam(
        self,
        weights: Array,
        gradient: Array,
        mean: Array,
        square: Array,
        count: Array,
        learning_rate: Array,
        factor: Array,
    ) -> tuple[Array, Array, Array]:
        """Take Adam's step number `count` (from 1) on flat vectors.

        The gradient is first multiplied by `factor`, as by `ops.scaled`. Returns the
        new weights and the two new moments, and changes no argument.
        """
        raise NotImplementedError(f"The {self.name} backend has no optimiser.")

    def group(self, device: str | None) -> Group:
        """Join the devices and processes that share a distributed fit."""
        raise NotImplementedError(
            f"The {self.name} backend cannot train with distributed=True; "
            "torch and JAX can."
        )

    def stop_gradient(self, x: Array) -> Array:
        """Return `x` as a constant."""
        return x

    # Execution

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        """Whether a gradient or a compiler is watching these arrays.

        If so, a call runs as written: it is neither compiled nor chunked.
        """
        return False

    def stand_in(self) -> "Backend | None":
        """A backend of NumPy arrays that runs built-in modules faster on the CPU."""
        return None

    def adopt(self, arrays: Sequence[np.ndarray]) -> tuple[Array, ...]:
        """Take over a stand-in's results, which need not be copied."""
        return tuple([self.asarray(x, "cpu") for x in arrays])

    def needs_gradients(self, arrays: Sequence[Array]) -> tuple[bool, ...] | None:
        """Which of them need one, if a stand-in's would satisfy all that watches."""
        return None

    def attach(self, call: Any, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """Make a `HostCall` on such arrays, as one operation of the framework."""
        raise NotImplementedError

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run a function of arrays as written."""
        return function(*args)

    def compile(self, program: Program) -> Program:
        """Return a faster equivalent of a pure program that will be called often."""
        return program

    def is_compiled(self, function: Callable[..., Any]) -> bool:
        """Whether the user has compiled a function, which so may be compiled again."""
        return False

    def map_rows(
        self,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Array | None],
        width: int,
    ) -> tuple[Array, ...]:
        """Run a program that treats each row (axis 0) of its inputs separately.

        The last input may have one row that all share. `width` estimates the
        entries per row of the program's largest intermediate array.
        """
        return map_chunks(self.xp, program, fixed, inputs, chunk_rows(width))

    def count_pieces(self, rows: int, weights: Sequence[Array], width: int) -> int:
        """Into how many pieces to cut a training batch, for `in_parallel` to take."""
        return 1

    def in_parallel(self, task: Callable[[int], None], items: range) -> None:
        """Call `task` on each item, on several threads if that is quicker."""
        in_turn(task, items)

    def alone(self, work: int) -> AbstractContextManager[Any]:
        """Clear the way for a training step of so many multiplications."""
        return nullcontext()

    def join_rows(
        self, blocks: Iterable[tuple[Array, ...]], rows: int
    ) -> tuple[Array, ...]:
        """Concatenate blocks of `rows` rows in all, holding one at a time."""
        return join_blocks(self.xp, blocks, rows)

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        """Evaluate `function(*operands, *options)`, as one kernel if possible.

        A stacked operand reaches the function as a tuple, split on its last axis.
        """
        arguments = [
            self.xp.unstack(operand, axis=-1) if split else operand
            for operand, split in zip(operands, stacked, strict=True)
        ]
        return function(*arguments, *options)

    def scan(
        self, step: Callable[..., Any], state: Any, count: int, arrays: Sequence[Array]
    ) -> Any:
        """Repeat `state = step(state, index, *parts)`, `count` times.

        Each array is cut along its first axis into that many equal parts. The state
        is a tuple of arrays. A compiler may trace `step` only once.
        """
        parts = [self.split(x, (x.shape[0] // count,) * count) for x in arrays]
        for index, items in enumerate(zip(*parts, strict=True)):
            state = step(state, index, *items)
        return state

    def write_rows(self, matrix: Array, rows: Array, start: Any) -> Array:
        """Return `matrix` with `rows` from row `start` on, for the state of a `scan`.

        The rows after those may be kept or dropped.
        """
        if not start:
            return rows
        before = matrix if matrix.shape[0] == start else matrix[:start, :]
        return self.xp.concat([before, rows])

    def register_module(self, cls: type) -> None:  # noqa: B027
        """Learn of a Module class, for frameworks that walk trees themselves."""

    def leaves_of(self, thing: Any) -> list[Any]:
        """What such a framework finds inside an object that is not a Module."""
        return []

    # Operations

    def ndtr(self, x: Array) -> Array:
        """The standard normal distribution function."""
        return self._through_scipy("ndtr", x)

    def ndtri(self, p: Array) -> Array:
        """The standard normal quantile function."""
        return self._through_scipy("ndtri", p)

    def gammaln(self, x: Array) -> Array:
        """The logarithm of the gamma function."""
        return self._through_scipy("gammaln", x)

    def solve_triangular(self, matrix: Array, columns: Array, lower: bool) -> Array:
        """Solve `matrix @ result = columns`; leading axes broadcast."""
        return self.xp.linalg.solve(matrix, columns)

    def precise_matmul(self, a: Array, b: Array) -> Array:
        """Multiply matrices without the reduced precision that GPUs may default to."""
        return a @ b

    def dense(
        self,
        weight: Array,
        columns: Array,
        bias: Array,
        activation: Callable[[Array], Array] | None = None,
    ) -> Array:
        """Compute `weight @ columns + bias[:, None]`, then any activation."""
        result = weight @ columns + bias[:, None]
        return activation(result) if activation else result

    def convolve(
        self, weight: Array, images: Array, bias: Array, rectify: bool = False
    ) -> Array:
        """Cross-correlate with zero padding, add the bias, and perhaps apply ReLU.

        A weight of shape (outputs, size, size, inputs), for an odd size, maps images
        of shape (count, height, width, inputs) to (count, height, width, outputs).
        """
        return ProductConvolution(self)(weight, images, bias, rectify)

    def permute(self, x: Array, order: tuple[int, ...]) -> Array:
        """Reorder the first axis."""
        return self.xp.take(x, self.constant(order, x), axis=0)

    def split(self, x: Array, sizes: tuple[int, ...]) -> Sequence[Array]:
        """Cut the first axis into parts. Slices would have a costlier gradient."""
        return [x[a:b, ...] for a, b in pairwise(accumulate(sizes, initial=0))]

    def relu(self, x: Array) -> Array:
        """max(x, 0), with gradient 0 at 0."""
        return self.xp.where(x <= 0, 0.0, x)

    def sigmoid(self, x: Array) -> Array:
        """1 / (1 + exp(-x)), accurate in both tails."""
        return self._through_scipy("expit", x)

    def _through_scipy(self, name: str, x: Array) -> Array:
        from scipy import special  # slow to import, and seldom needed

        result = np.asarray(getattr(special, name)(self.to_numpy(x)))
        return self.asarray(result, self.device_of(x))
