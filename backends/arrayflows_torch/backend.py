"""torch as a backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.optim.adam import adam
from torch.utils._python_dispatch import _disable_current_modes

from arrayflows import ops
from arrayflows.autodiff.replay import replaying
from arrayflows.backend import Array, Backend, Program, Random, Shape
from arrayflows.backend.group import Group
from arrayflows.backend.protocol import ADAM_DECAYS, ADAM_EPSILON
from arrayflows.backend.rows import GPU_ENTRIES, chunk_rows, map_chunks
from arrayflows.fusion.cuda.runtime import Compiled
from arrayflows_numpy.backend import stand_in
from arrayflows_torch import kernels
from arrayflows_torch.convolution import convolve
from arrayflows_torch.kernels import fused_call, fused_dense, is_transformed
from arrayflows_torch.replay import as_one_call, record_dispatch
from arrayflows_torch.threads import in_parallel


class TorchRandom:
    """Draws from a `torch.Generator`, or from torch's global one."""

    def __init__(self, generator: torch.Generator | None, device: str | None) -> None:
        self.options: dict[str, Any] = {"generator": generator, "device": device}

    def normal(self, shape: Shape, dtype: Any) -> Array:
        return torch.randn(shape, dtype=dtype, **self.options)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        return torch.rand(shape, dtype=dtype, **self.options)

    def permutation(self, n: int) -> Array:
        return torch.randperm(n, **self.options)


class TorchBackend(Backend):
    """Gradients from autograd, Adam from `torch.optim`, and fused kernels."""

    name, version = "torch", torch.__version__
    xp = array_api_compat.torch
    array_types = (torch.Tensor, torch.nn.Parameter)
    rebinds = True
    is_compiling = staticmethod(torch.compiler.is_compiling)

    def asarray(self, x: Array, device: str | None = None) -> Array:
        if isinstance(x, torch.Tensor):
            return x.to(device)
        # A tensor made under inference_mode could never be trained with. The copy
        # frees it from read-only memory and negative strides, which torch lacks.
        with torch.inference_mode(False):
            return torch.from_numpy(np.array(x, order="C")).to(device)

    def to_numpy(self, x: Array) -> np.ndarray:
        return x.numpy(force=True)

    def from_dlpack(self, x: Array) -> Array:
        with torch.inference_mode(False):
            own = torch.from_dlpack(x).clone()  # type: ignore[attr-defined]
        if own.is_cuda:  # the owner may reuse its memory at once, on another stream
            torch.cuda.current_stream(own.device).synchronize()
        return own

    def to_dlpack(self, x: Array) -> Array:
        return x.detach().clone(memory_format=torch.contiguous_format)

    def devices(self) -> list[str]:
        """Of the GPUs the current one comes first, as "cuda" means it."""
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]
        gpus = sorted(range(torch.cuda.device_count()), key=current.__ne__)
        return ["cpu", *(f"cuda:{i}" for i in gpus), "meta"]

    @contextmanager
    def current(self, device: str | None) -> Iterator[None]:
        """A fit on a GPU makes its batches here, and must differentiate with them."""
        gpu = device if device and "cuda" in device else -1
        with torch.cuda.device(gpu), torch.inference_mode(False):
            yield

    def device_of(self, x: Array) -> str | None:
        return str(x.device)

    def constant(self, values: tuple[int, ...], like: Array) -> Array:
        if is_transformed([like]):
            return torch.tensor(values, device=like.device)
        constant = _constant(values, like.device)
        return as_one_call(lambda: constant)  # a record keeps it alive for its graph

    def random(self, rng: Any, device: str | None) -> Random:
        if isinstance(rng, Integral):
            generator = torch.Generator("cpu" if device in (None, "meta") else device)
            rng = generator.manual_seed(int(rng))
        elif not (rng is None or isinstance(rng, torch.Generator)):
            raise TypeError(
                f"rng must be an integer or a torch.Generator, not {rng!r}."
            )
        return TorchRandom(rng, device)

    def value_and_grad(
        self, function: Callable[[list[Array]], Array], arrays: list[Array]
    ) -> tuple[Array, list[Array]]:
        with torch.inference_mode(False), torch.enable_grad():
            leaves = [
                (x.clone() if x.is_inference() else x).detach().requires_grad_()
                for x in arrays
            ]
            value = function(leaves)
            if not (leaves and value.requires_grad):
                return value.detach(), [torch.zeros_like(x) for x in arrays]
            seed = torch.ones_like(value)
            gradients = torch.autograd.grad(value, leaves, seed, materialize_grads=True)
        return value.detach(), list(gradients)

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
        (gradient,) = self.elementwise(_scaled, (gradient, factor), (False, False), ())
        weights, mean, square = weights.clone(), mean.clone(), square.clone()
        adam(
            [weights],
            [gradient],
            [mean],
            [square],
            [],
            [(count - 1).float()],
            fused=True,
            capturable=weights.is_cuda,
            amsgrad=False,
            beta1=ADAM_DECAYS[0],
            beta2=ADAM_DECAYS[1],
            lr=learning_rate.float() if weights.is_cuda else learning_rate,
            weight_decay=0.0,
            eps=ADAM_EPSILON,
            maximize=False,
        )
        return weights, mean, square

    def group(self, device: str | None) -> Group:
        from arrayflows_torch.distributed import join

        return join(device)

    def stop_gradient(self, x: Array) -> Array:
        return x.detach()

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        return (
            is_transformed(arrays)
            or torch._C._is_any_autocast_enabled()
            or (torch.is_grad_enabled() and any(x.requires_grad for x in arrays))
        )

    def stand_in(self) -> Backend | None:
        return stand_in(torch.get_num_threads)

    def adopt(self, arrays: Sequence[np.ndarray]) -> tuple[Array, ...]:
        return tuple([torch.from_numpy(np.asarray(x)) for x in arrays])

    def needs_gradients(self, arrays: Sequence[Array]) -> tuple[bool, ...] | None:
        if is_transformed(arrays) or torch._C._is_any_autocast_enabled():
            return None
        if {type(x) for x in arrays} - {*self.array_types}:
            return None
        return tuple([x.requires_grad for x in arrays])

    def attach(self, call: Any, arrays: Sequence[Array]) -> tuple[Array, ...]:
        return kernels.apply(call, call.as_written, arrays)

    def compile(self, program: Program) -> Program:
        on_host = replaying(program, record_dispatch, _describe)

        def run(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
            first = inputs[0]
            with torch.no_grad():
                if first.is_cuda and kernels.HAS_CUDA:
                    graphs = kernels.cuda.graphs(first.get_device())
                    return graphs.run(program, fixed, inputs)
                return (on_host if first.is_cpu else program)(fixed, *inputs)

        return Compiled(program, run)

    def map_rows(
        self,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Any],
        width: int,
    ) -> tuple[Array, ...]:
        if inputs[0].is_cpu:
            size = chunk_rows(width)
            return map_chunks(torch, program, fixed, inputs, size, in_parallel)
        if inputs[0].is_cuda and kernels.HAS_CUDA:
            outputs = as_one_call(kernels.cuda.in_one_launch, program, fixed, inputs)
            if outputs:
                return outputs
        return map_chunks(torch, program, fixed, inputs, chunk_rows(width, GPU_ENTRIES))

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        def unfused(*operands: Array) -> tuple[Array, ...]:
            # array-api-compat's unstack uses moveaxis, which vmap cannot batch.
            pairs = zip(operands, stacked, strict=True)
            return function(*[x.unbind(-1) if cut else x for x, cut in pairs], *options)

        if is_transformed(operands):
            return unfused(*operands)
        return fused_call(unfused, function, operands, stacked, options)

    def ndtr(self, x: Array) -> Array:
        # torch.special.ndtr adds 1 to erf, which loses the lower tail.
        return 0.5 * torch.special.erfc(x * -(0.5**0.5))

    def ndtri(self, p: Array) -> Array:
        return torch.special.ndtri(p)

    def gammaln(self, x: Array) -> Array:
        return torch.lgamma(x)

    def solve_triangular(self, matrix: Array, columns: Array, lower: bool) -> Array:
        solve = partial(torch.linalg.solve_triangular, upper=not lower)
        return _precisely(solve, matrix, columns)

    def precise_matmul(self, a: Array, b: Array) -> Array:
        if a.is_meta:
            return a @ b
        with torch.autocast(a.device.type, enabled=False):
            return _precisely(torch.matmul, a, b)

    def dense(
        self,
        weight: Array,
        columns: Array,
        bias: Array,
        activation: Callable[[Array], Array] | None = None,
    ) -> Array:
        return fused_dense((weight, columns, bias), activation)

    def convolve(
        self, weight: Array, images: Array, bias: Array, rectify: bool = False
    ) -> Array:
        return convolve(weight, images, bias, rectify)

    def permute(self, x: Array, order: tuple[int, ...]) -> Array:
        return x.index_select(0, self.constant(order, x))

    def split(self, x: Array, sizes: tuple[int, ...]) -> Sequence[Array]:
        return x.split(sizes)

    def relu(self, x: Array) -> Array:
        return torch.relu(x)

    def sigmoid(self, x: Array) -> Array:
        return torch.sigmoid(x)


@lru_cache(maxsize=1024)
def _constant(values: tuple[int, ...], device: torch.device) -> Array:
    with torch.inference_mode(False), _disable_current_modes():
        return torch.tensor(values, device=device)


def _precisely(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Keep clear of TF32, which spares float64. Its switch is shared by all threads."""
    if a.is_cuda and a.dtype == torch.float32 and _may_use_tf32():
        return function(a.double(), b.double()).float()
    return function(a, b)


def _may_use_tf32() -> bool:
    """torch's compiler cannot read the switch."""
    matmul = torch.backends.cuda.matmul
    return torch.compiler.is_compiling() or matmul.fp32_precision == "tf32"


def _describe(x: Array) -> Any:
    return x.shape, x.stride(), x.dtype


def _scaled(gradient: Array, factor: Array) -> tuple[Array]:
    return (ops.scaled(gradient, factor),)
