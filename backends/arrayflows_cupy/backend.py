"""CuPy as a backend."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from arrayflows import ops
from arrayflows.autodiff.backend import TapeBackend
from arrayflows.autodiff.node import Node, record
from arrayflows.backend import Array, Backend, Program, Random
from arrayflows.backend.rows import GPU_ENTRIES, chunk_rows, map_chunks
from arrayflows.fusion.cuda.dense import fuse_dense
from arrayflows.fusion.cuda.elementwise import Elementwise
from arrayflows.fusion.cuda.product import Product
from arrayflows.fusion.cuda.rows import in_one_launch
from arrayflows.fusion.cuda.runtime import Compiled
from arrayflows.fusion.trace import fuse
from arrayflows_cupy.kernels import substitute
from arrayflows_cupy.namespace import CupyNode
from arrayflows_cupy.random import open_random
from arrayflows_cupy.runtime import RUNTIME, CupyGraphs

_ELEMENTWISE, _PRODUCT = partial(Elementwise, RUNTIME), partial(Product, RUNTIME)


class CupyBackend(TapeBackend):
    """Gradients from the tape, kernels in CUDA C, and CUDA graphs for small batches."""

    name, version = "cupy", cupy.__version__
    native = cupy
    node = CupyNode
    xp = CupyNode.xp
    array_types = (cupy.ndarray, CupyNode)

    def asarray(self, x: Array, device: str | None = None) -> Array:
        if isinstance(x, Node) or (isinstance(x, cupy.ndarray) and device is None):
            return x
        with _device(device):
            # Once the copy has ended, any stream may read it and the host change x.
            return cupy.asarray(x, blocking=True)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x) if isinstance(x, Node) else x.get()

    def from_dlpack(self, x: Array) -> Array:
        with cupy.cuda.Device(x.__dlpack_device__()[1]):
            shared = cupy.from_dlpack(x)
            own = shared.copy()
            # The owner may reuse its memory at once, on another stream.
            cupy.cuda.get_current_stream().synchronize()
        return own

    def to_dlpack(self, x: Array) -> Array:
        with x.device:
            return x.copy()

    def devices(self) -> list[str]:
        """The current device comes first, as it is the default."""
        current = cupy.cuda.runtime.getDevice()
        count = cupy.cuda.runtime.getDeviceCount()
        return [f"cuda:{i}" for i in sorted(range(count), key=current.__ne__)]

    def device_of(self, x: Array) -> str | None:
        return f"cuda:{x.device.id}"

    def current(self, device: str | None) -> Any:
        return _device(device)

    def scalar(self, value: float, like: Array) -> Array:
        with like.device:
            return cupy.full((), value, like.dtype)

    def random(self, rng: Any, device: str | None) -> Random:
        return open_random(rng, _device(device))

    def value_and_grad(
        self, function: Callable[[list[Array]], Array], arrays: list[Array]
    ) -> tuple[Array, list[Array]]:
        with _device_among(arrays):
            return super().value_and_grad(function, arrays)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        with _device_among(args):
            return function(*args)

    def compile(self, program: Program) -> Program:
        def run(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
            with inputs[0].device as device:
                return _graphs(device.id).run(program, fixed, inputs)

        return Compiled(program, run)

    def map_rows(
        self,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Any],
        width: int,
    ) -> tuple[Array, ...]:
        with inputs[0].device:
            return in_one_launch(RUNTIME, program, fixed, inputs) or map_chunks(
                self.xp, program, fixed, inputs, chunk_rows(width, GPU_ENTRIES)
            )

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        if fused := fuse(_ELEMENTWISE, function, operands, stacked, options):
            return record("fused", fused, tuple(operands))
        return super().elementwise(function, operands, stacked, options)

    def special(self, name: str) -> Callable[[Array], Array]:
        from cupyx.scipy import special  # slow to import, and seldom needed

        return getattr(special, name)

    def solve_triangular(self, matrix: Array, columns: Array, lower: bool) -> Array:
        return record("solve_triangular", _solve_triangular, (matrix, columns, lower))

    def precise_matmul(self, a: Array, b: Array) -> Array:
        return record("matmul", _precise_matmul, (a, b))

    def dense(
        self,
        weight: Array,
        columns: Array,
        bias: Array,
        activation: Callable[[Array], Array] | None = None,
    ) -> Array:
        operands = weight, columns, bias
        if dense := fuse_dense(_PRODUCT, self.xp.matmul, operands, activation):
            return record("fused", dense, operands)[0]
        return Backend.dense(self, weight, columns, bias, activation)


def _device(name: str | None) -> Any:
    return cupy.cuda.Device(name and int(name.removeprefix("cuda:")))


def _device_among(args: Sequence[Any]) -> Any:
    devices = (x.device for x in args if isinstance(x, cupy.ndarray | CupyNode))
    return next(devices, None) or cupy.cuda.Device()


@cache
def _graphs(device: int) -> CupyGraphs:
    return CupyGraphs(CupyNode)


def _precise_matmul(a: Array, b: Array) -> Array:
    if a.ndim == b.ndim == 2 and a.dtype == b.dtype:
        return Product(RUNTIME)(a, b)[0]
    # TF32, which the user may have turned on, applies only to float32.
    return (a.astype(cupy.float64) @ b).astype(cupy.result_type(a, b))


def _solve_triangular(matrix: Array, columns: Array, lower: bool) -> Array:
    batch = ops.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
    dtype, shape = cupy.result_type(matrix, columns), (*batch, *columns.shape[-2:])
    matrix, columns = [
        cupy.broadcast_to(ops.astype(x, dtype), (*batch, *x.shape[-2:])).reshape(
            math.prod(batch), *x.shape[-2:]
        )
        for x in (matrix, columns)
    ]
    if shape[-2] <= 128 or not columns.size:
        return substitute(RUNTIME, matrix, columns, lower).reshape(shape)
    from cupyx.scipy.linalg import solve_triangular  # slow to import

    return solve_triangular(matrix, columns, lower=lower).reshape(shape)
