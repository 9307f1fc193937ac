"""Traced kernels as autograd functions."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch.autograd import forward_ad

from arrayflows.backend import Array
from arrayflows.fusion.cuda.dense import Activation, Dense, fuse_dense, is_light
from arrayflows.fusion.cuda.elementwise import Elementwise
from arrayflows.fusion.cuda.product import Product
from arrayflows.fusion.trace import Fused, Kernel, fuse
from arrayflows_numpy import kernels as host
from arrayflows_numpy import native
from arrayflows_torch.replay import as_one_call

# torch's wheels for ROCm and for Windows do not bring the bindings, and run unfused.
HAS_CUDA = bool(torch.version.cuda and find_spec("cuda") and find_spec("cuda.bindings"))
if HAS_CUDA:
    from arrayflows_torch import cuda as cuda


def is_transformed(arrays: Sequence[Array]) -> bool:
    """Whether a compiler, `torch.func` or forward mode must see every operation."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        or forward_ad._current_level >= 0
        or type(arrays[0]) not in (torch.Tensor, torch.nn.Parameter)
    )


def _on_host(kernel: Kernel) -> Callable[..., tuple[Array, ...]]:
    launch = host.Launcher(kernel)

    def on_tensors(*tensors: Array) -> tuple[Array, ...]:
        results = launch(*[x.numpy(force=True) for x in tensors])
        return tuple([torch.from_numpy(x) for x in results])

    return partial(as_one_call, on_tensors)


def _on_gpu(kernel: Kernel) -> Callable[..., tuple[Array, ...]]:
    return partial(as_one_call, Elementwise(cuda.RUNTIME, kernel))


def _product(kernel: Kernel | None) -> Callable[..., tuple[Array, ...]]:
    return partial(as_one_call, Product(cuda.RUNTIME, kernel))


def _matmul(a: Array, b: Array) -> Array:
    return _product(None)(a, b)[0] if is_light(a, b) else a @ b


def have_cuda_kernels(arrays: Sequence[Array]) -> bool:
    """Whether our kernels can be launched on these tensors."""
    return HAS_CUDA and arrays[0].is_cuda and len({x.device for x in arrays}) == 1


class _FusedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fused: Fused | Dense, unfused: Any, *operands: Array
    ) -> tuple[Array, ...]:
        ctx.fused, ctx.unfused = fused, unfused
        ctx.save_for_backward(*operands)
        return fused(*operands)

    @staticmethod
    def backward(ctx: Any, *seeds: Array) -> tuple[Array | None, ...]:
        operands = ctx.saved_tensors
        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, seeds))
        if torch.is_grad_enabled() or batched or is_transformed(seeds):
            # The kernel has no gradient of its own, and cannot be vectorised over.
            gradients = torch.func.vjp(ctx.unfused, *operands)[1](seeds)
        else:
            # autograd sums over the axes along which an operand was broadcast.
            gradients = ctx.fused.pull_back(seeds, *operands)
        return None, None, *gradients


def fused_call(
    unfused: Callable[..., tuple[Array, ...]],
    function: Callable[..., tuple[Array, ...]],
    operands: Sequence[Array],
    stacked: Sequence[bool],
    options: tuple[Any, ...],
) -> tuple[Array, ...]:
    """Carry out `Backend.elementwise` with a kernel, if the device has them."""
    on_host = _on_host if operands[0].is_cpu and native.AVAILABLE else None
    launcher = _on_gpu if have_cuda_kernels(operands) else on_host
    fused = launcher and fuse(launcher, function, operands, stacked, options)
    return apply(fused, unfused, operands)


def fused_dense(
    operands: tuple[Array, Array, Array], activation: Activation | None
) -> Array:
    """Carry out `Backend.dense`, on a GPU with one kernel."""

    def unfused(weight: Array, columns: Array, bias: Array) -> tuple[Array]:
        result = torch.addmm(bias[:, None], weight, columns)
        return (activation(result) if activation else result,)

    fused = None
    as_written = is_transformed(operands) or torch.is_autocast_enabled("cuda")
    if not as_written and have_cuda_kernels(operands):
        fused = fuse_dense(_product, _matmul, operands, activation)
    return apply(fused, unfused, operands)[0]


def apply(
    fused: Fused | Dense | None,
    unfused: Callable[..., tuple[Array, ...]],
    operands: Sequence[Array],
) -> tuple[Array, ...]:
    """Call `fused` if there is one, with its own `pull_back` as its gradient."""
    if not fused:
        return unfused(*operands)
    if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
        return _FusedFunction.apply(fused, unfused, *operands)  # type: ignore[no-untyped-call]
    return fused(*operands)
