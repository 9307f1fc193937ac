"""Derivatives of matrix operations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayflows.autodiff.rules.common import Rule
from arrayflows.backend import Array, backend_of


def _matmul_left(xp: Any, g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    return (g[..., None, :] if a.ndim == 1 else g) @ b.mT


def _matmul_right(xp: Any, g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * a
    return a[:, None] * g[..., None, :] if a.ndim == 1 else a.mT @ g


def _dot(rule: Rule) -> Rule:
    def checked(xp: Any, g: Array, out: Array, a: Array, b: Array) -> Array:
        if not (np.ndim(a) and np.ndim(b) in (1, 2)):
            raise NotImplementedError("This use of dot has no gradient; use * or @.")
        return rule(xp, g, out, a, b)

    return checked


def _solved(
    xp: Any, g: Array, out: Array, matrix: Array, b: Array, lower: bool
) -> Array:
    return backend_of(g).solve_triangular(matrix.mT, g, not lower)


def _triangle(
    xp: Any, g: Array, out: Array, matrix: Array, b: Array, lower: bool
) -> Array:
    return (xp.tril if lower else xp.triu)(
        -_solved(xp, g, out, matrix, b, lower) @ out.mT
    )


LINEAR_ALGEBRA: dict[str, Sequence[Rule]] = {
    "matmul": (_matmul_left, _matmul_right),
    "dot": (_dot(_matmul_left), _dot(_matmul_right)),
    "outer": (
        lambda xp, g, out, a, b: xp.reshape(g @ xp.ravel(b), a.shape),
        lambda xp, g, out, a, b: xp.reshape(xp.ravel(a) @ g, b.shape),
    ),
    "vecdot": (
        lambda xp, g, out, a, b: g[..., None] * b,
        lambda xp, g, out, a, b: g[..., None] * a,
    ),
    "dense": (
        lambda xp, g, out, weight, columns, bias: g @ columns.mT,
        lambda xp, g, out, weight, columns, bias: weight.mT @ g,
        # BLAS sums rows several times faster than `sum` does.
        lambda xp, g, out, weight, columns, bias: (
            g @ xp.ones(g.shape[1], dtype=g.dtype)
        ),
    ),
    "solve_triangular": (_triangle, _solved),
    "inv": (lambda xp, g, out, matrix: -out.mT @ g @ out.mT,),
    "slogdet": (
        lambda xp, g, out, matrix: g[1][..., None, None] * xp.linalg.inv(matrix).mT,
    ),
}
