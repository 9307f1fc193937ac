"""A JAX primitive that has a fast form for the CPU, and a reference for all else.

The fast form serves plain evaluation and one reverse pass. Other devices, `export`,
`vmap`, forward mode and higher derivatives all get the reference, so a user's own
`jit` is as fast as ours, and no transformation is lost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from arrayflows.backend import Array

Function = Callable[..., Sequence[Array]]


@dataclass(frozen=True, eq=False)
class Forms:
    """One function of arrays, in several forms.

    Attributes:
        reference: In ordinary JAX.
        like: For each result, the index of an argument of its shape and type.
        fast: The same, for the CPU.
        tangent: Its derivative, of the arguments and their tangents.
        transposed: If this is a derivative, its transpose, of the arguments and the
            results' gradients.
    """

    reference: Function
    like: tuple[int, ...]
    fast: Function | None = None
    tangent: "Forms | None" = None
    transposed: "Forms | None" = None

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        return _primitive.bind(*arrays, forms=self)


def accelerated(
    reference: Function,
    fast: Function,
    fast_pull_back: Function,
    arity: int,
    results: int,
) -> Forms:
    """Join the forms of a function whose results are all like its first argument."""

    def push(*arrays: Array) -> Sequence[Array]:
        return jax.jvp(reference, arrays[:arity], arrays[arity:])[1]

    def pull(*arrays: Array) -> Sequence[Array]:
        return jax.vjp(reference, *arrays[:arity])[1](arrays[arity:])

    like = (0,) * results
    backward = Forms(pull, tuple(range(arity)), fast_pull_back)
    return Forms(reference, like, fast, Forms(push, like, transposed=backward))


def _jvp(primals: Any, tangents: Any, *, forms: Forms) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    if forms.tangent is None:
        return jax.jvp(forms.reference, tuple(primals), tangents)
    return forms(*primals), forms.tangent(*primals, *tangents)


def _transpose(seeds: Any, *arrays: Any, forms: Forms) -> list[Any]:
    assert forms.transposed is not None
    primals, tangents = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    gradients = forms.transposed(*primals, *map(ad.instantiate_zeros, seeds))
    pairs = zip(gradients, tangents, strict=True)
    return [None] * len(primals) + [
        g if ad.is_undefined_primal(t) else None for g, t in pairs
    ]


def _batch(arrays: Any, axes: Any, *, forms: Forms) -> Any:
    results = jax.vmap(forms.reference, tuple(axes))(*arrays)
    return results, [0] * len(results)


def _lower(context: Any, *values: Any, forms: Forms, on_host: bool) -> Any:
    fast = on_host and not context.module_context.lowering_parameters.for_export
    function = (fast and forms.fast) or forms.reference
    return mlir.lower_fun(function, multiple_results=True)(context, *values)


_primitive = Primitive("arrayflows_elementwise")
_primitive.multiple_results = True
_primitive.def_impl(
    jax.jit(lambda *arrays, forms: forms(*arrays), static_argnames="forms")
)
_primitive.def_abstract_eval(lambda *types, forms: [types[i] for i in forms.like])
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, partial(_lower, on_host=False))
mlir.register_lowering(_primitive, partial(_lower, on_host=True), platform="cpu")
