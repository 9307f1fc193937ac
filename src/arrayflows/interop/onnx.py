"""Writing a flow as an ONNX file."""

import math
import os
from typing import Any

import torch
from torch import Tensor

from arrayflows.bijections.base import Bijection
from arrayflows.distributions import Distribution
from arrayflows.interop.torch import export as export_program
from arrayflows.interop.torch.module import current
from arrayflows.io.atomic import replacing

__all__ = ["export"]


def export(
    flow: Any, path: str | os.PathLike[str], x: Any, context: Any = None
) -> None:
    """Write one ONNX file that takes any number of rows. This needs onnxscript.

    Its inputs are "x" and, if there is one, "context". Its output is "log_prob", or
    "y" and "log_det" for a bijection.

    Args:
        flow: A distribution, a bijection or a `FlowModule`.
        path: The file.
        x, context: Example rows, which fix the other axes and the floating type.
    """
    program = export_program(flow, x, context).run_decompositions(_REWRITES)
    names = {Distribution: ["log_prob"], Bijection: ["y", "log_det"], object: ["y"]}
    model = torch.onnx.export(
        program,
        output_names=next(v for k, v in names.items() if isinstance(current(flow), k)),
        dynamic_shapes=[{0: "rows"}] if context is None else [{0: "rows"}, None],
        verbose=False,
    )
    assert model is not None
    with replacing(path) as file:
        file.write(model.model_proto.SerializeToString())


# ONNX lacks these operations. torch translates the first four to formulas that
# overflow or cancel, and the others not at all.


def _log1p(x: Tensor) -> Tensor:
    """For the rounded u = 1 + x, log(u) / (u − 1) is accurate."""
    u = 1 + x
    scaled = torch.where(u == 1, x, torch.log(u) * (x / (u - 1)))
    return torch.where(x.abs() < 1, scaled, torch.log(u))


def _expm1(x: Tensor) -> Tensor:
    """For the rounded u = eˣ, (u − 1) / log(u) is accurate."""
    u = torch.exp(x)
    scaled = torch.where(u == 1, x, (u - 1) * (x / torch.log(u)))
    return torch.where(x.abs() < 1, scaled, u - 1)


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    gap = torch.where(a == b, 0.0, (a - b).abs())  # equal infinities have no gap
    return torch.maximum(a, b) + _log1p(torch.exp(-gap))


def _erfc(x: Tensor) -> Tensor:
    return torch.where(x > 0, _log_erfc(x.abs()).exp(), 1 - torch.erf(x))


def _log_erfc(x: Tensor) -> Tensor:
    """For x ≥ 0. Laplace's continued fraction serves where 1 − erf x cancels."""
    fraction = x
    for term in range(16, 0, -1):
        fraction = x + term / 2 / fraction
    tail = -x * x - torch.log(math.sqrt(math.pi) * fraction)
    return torch.where(x < 1.5, torch.log(1 - torch.erf(x)), tail)


def _ndtri(p: Tensor) -> Tensor:
    """Newton's method on log erfc, which is concave, from a bound beyond the root."""
    target = torch.log(2 * torch.minimum(p, 1 - p))
    x = torch.sqrt(-target)
    for _ in range(4):
        value = _log_erfc(x)
        x = x + (value - target) * torch.exp(value + x * x) * (math.sqrt(math.pi) / 2)
    return math.sqrt(2) * torch.where(p < 0.5, -x, x)


def _lgamma(x: Tensor) -> Tensor:
    """Stirling's series at x + 16, brought back by Γ(x + 1) = x·Γ(x), for x > 0."""
    z = x + 16
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * z**2)) / z**2) / z**2) / z
    steps = torch.log(x[..., None] + torch.arange(16, device=x.device)).sum(-1)
    return (z - 0.5) * torch.log(z) - z + 0.9189385332046727 + series - steps


def _solve_triangular(matrix: Tensor, columns: Tensor, *, upper: bool) -> Tensor:
    """Invert ever larger diagonal blocks, doubling their size in each step."""
    size = matrix.shape[-1]
    index = torch.arange(size, device=matrix.device)
    matrix = matrix.triu() if upper else matrix.tril()
    block = index[:, None] == index
    inverse = torch.where(block, 1 / matrix, 0.0)
    for level in range(1, (size - 1).bit_length() + 1):
        larger = index[:, None] // 2**level == index // 2**level
        added = torch.where(larger & ~block, matrix, 0.0)
        inverse, block = inverse - inverse @ added @ inverse, larger
    return inverse @ columns


_REWRITES: dict[Any, Any] = {
    torch.ops.aten.log1p.default: _log1p,
    torch.ops.aten.expm1.default: _expm1,
    torch.ops.aten.logaddexp.default: _logaddexp,
    torch.ops.aten.special_erfc.default: _erfc,
    torch.ops.aten.special_ndtri.default: _ndtri,
    torch.ops.aten.lgamma.default: _lgamma,
    torch.ops.aten.linalg_solve_triangular.default: _solve_triangular,
}
