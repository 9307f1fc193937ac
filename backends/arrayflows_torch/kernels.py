"""Traced kernels as autograd functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from arrayflows.backend import Array
from arrayflows.fusion.trace import Fused, Kernel, fuse
from arrayflows_numpy import kernels as host
from arrayflows_torch.replay import as_one_call


def is_transformed(arrays: Sequence[Array]) -> bool:
    """Whether a compiler, `torch.func` or forward mode must see every operation."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or forward_ad._current_level >= 0
        or type(arrays[0]) not in (torch.Tensor, torch.nn.Parameter)
    )


def _on_host(kernel: Kernel) -> Callable[..., tuple[Array, ...]]:
    launch = host.Launcher(kernel)

    def on_tensors(*tensors: Array) -> tuple[Array, ...]:
        results = launch(*[x.numpy(force=True) for x in tensors])
        return tuple([torch.from_numpy(x) for x in results])

    return partial(as_one_call, on_tensors)


class _FusedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fused: Fused, unfused: Any, *operands: Array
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
            gradients = ctx.fused.pull_back(
                seeds, *operands
            )  # autograd sums broadcasts
        return None, None, *gradients


def fused_call(
    unfused: Callable[..., tuple[Array, ...]],
    function: Callable[..., tuple[Array, ...]],
    operands: Sequence[Array],
    stacked: Sequence[bool],
    options: tuple[Any, ...],
) -> tuple[Array, ...]:
    """Carry out `Backend.elementwise` with a kernel, if the device has them."""
    launcher = _on_host if operands[0].is_cpu and host.AVAILABLE else None
    fused = launcher and fuse(launcher, function, operands, stacked, options)
    if not fused:
        return unfused(*operands)
    if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
        return _FusedFunction.apply(fused, unfused, *operands)  # type: ignore[no-any-return, no-untyped-call]
    return fused(*operands)
