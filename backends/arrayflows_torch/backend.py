"""torch as a backend."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.optim.adam import adam

from arrayflows.autodiff.replay import replaying
from arrayflows.backend import Array, Backend, Program, Random, Shape
from arrayflows.backend.group import Group
from arrayflows.backend.protocol import ADAM_DECAYS, ADAM_EPSILON
from arrayflows.backend.rows import GPU_ENTRIES, map_chunks
from arrayflows_torch.kernels import fused_call, is_transformed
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

    def asarray(self, x: Array, device: str | None = None) -> Array:
        if isinstance(x, torch.Tensor):
            return x.to(device)
        # A tensor made under inference_mode could never be trained with. The copy
        # frees it from read-only memory and negative strides, which torch lacks.
        with torch.inference_mode(False):
            return torch.from_numpy(np.array(x, order="C")).to(device)

    def to_numpy(self, x: Array) -> np.ndarray:
        return x.numpy(force=True)  # type: ignore[no-any-return]

    def to_dlpack(self, x: Array) -> Array:
        return x.detach().contiguous()

    def devices(self) -> list[str]:
        return ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count())), "meta"]

    def device_of(self, x: Array) -> str | None:
        return str(x.device)

    def constant(self, values: tuple[int, ...], like: Array) -> Array:
        if is_transformed([like]):
            return torch.tensor(values, device=like.device)
        return as_one_call(partial(_constant, values, like.device))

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
            gradients = torch.autograd.grad(value, leaves, materialize_grads=True)
        return value.detach(), list(gradients)

    def adam(
        self,
        weights: Array,
        gradient: Array,
        mean: Array,
        square: Array,
        count: Array,
        learning_rate: Array,
    ) -> tuple[Array, Array, Array]:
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

    def compile(self, program: Program) -> Program:
        on_host = replaying(program, record_dispatch, _describe)

        def run(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
            with torch.no_grad():
                return (on_host if inputs[0].is_cpu else program)(fixed, *inputs)

        return run

    def map_rows(
        self,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Any],
        width: int,
    ) -> tuple[Array, ...]:
        if inputs[0].is_cpu:
            return map_chunks(
                torch, program, fixed, inputs, width, for_each=in_parallel
            )
        return map_chunks(torch, program, fixed, inputs, width, GPU_ENTRIES)

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        def unfused(*operands: Array) -> tuple[Array, ...]:
            return Backend.elementwise(self, function, operands, stacked, options)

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
        return torch.linalg.solve_triangular(matrix, columns, upper=not lower)

    def precise_matmul(self, a: Array, b: Array) -> Array:
        if a.is_meta:
            return a @ b
        with torch.autocast(a.device.type, enabled=False):
            return a @ b

    def dense(
        self,
        weight: Array,
        columns: Array,
        bias: Array,
        activation: Callable[[Array], Array] | None = None,
    ) -> Array:
        result = torch.addmm(bias[:, None], weight, columns)
        return activation(result) if activation else result

    def permute(self, x: Array, order: tuple[int, ...]) -> Array:
        return x.index_select(0, self.constant(order, x))

    def relu(self, x: Array) -> Array:
        return torch.relu(x)

    def sigmoid(self, x: Array) -> Array:
        return torch.sigmoid(x)


@lru_cache(maxsize=1024)
def _constant(values: tuple[int, ...], device: torch.device) -> Array:
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)


def _describe(x: Array) -> Any:
    return x.shape, x.stride(), x.dtype
