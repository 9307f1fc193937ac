"""The Backend protocol: conversion, random numbers, gradients and execution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
from scipy import stats

import arrayflows as af
from arrayflows.backend import Array
from arrayflows.backend.transfer import dtype_name
from arrayflows_conformance.inputs import points
from arrayflows_conformance.target import Target

X = points((3,), af.Interval())


def test_it_is_found_by_name_and_by_array(target: Target) -> None:
    backend, x = target.backend, target.put(X)
    assert af.get_backend(backend.name) is af.get_backend(x) is backend
    assert isinstance(x, backend.array_types)
    assert isinstance(backend.version, str)
    assert not backend.is_traced([x])


def test_conversion_keeps_values_and_types(target: Target) -> None:
    backend, x = target.backend, X.astype(target.dtype)
    x.flags.writeable = False
    for given in (x, x.T, x[::-1], x[:0], x[0, 0, ...], x > 0, x.astype(np.int32)):
        array = backend.asarray(given, target.device)
        assert backend.device_of(array) == target.device
        assert dtype_name(array) == given.dtype.name
        back = backend.to_numpy(backend.asarray(array, target.device))
        np.testing.assert_array_equal(back, given, strict=True)


def test_dlpack(target: Target) -> None:
    backend = target.backend
    shared = backend.from_dlpack(backend.to_dlpack(target.put(X)))
    np.testing.assert_array_equal(backend.to_numpy(shared), X.astype(target.dtype))


def test_constants_combine_with_arrays(target: Target) -> None:
    backend, x = target.backend, target.put(X)
    taken = backend.xp.take(x, backend.constant((2, 0), x), axis=1)
    results = target.fetch([taken, x * backend.scalar(0.1, x)])
    target.expect("operations", results, [X[:, [2, 0]], X * 0.1])


@pytest.mark.parametrize(("name", "law"), [("normal", "norm"), ("uniform", "uniform")])
def test_random_numbers(name: str, law: str, target: Target) -> None:
    backend, dtype = target.backend, getattr(target.backend.xp, target.dtype)
    one, same, other = [backend.random(seed, target.device) for seed in (0, 0, 1)]
    first, second, repeated, different = target.fetch(
        [getattr(stream, name)((2048, 2), dtype) for stream in (one, one, same, other)]
    )
    assert first.shape == (2048, 2)
    assert np.array_equal(first, repeated)
    assert stats.kstest(first.ravel(), law).pvalue > 1e-6
    for independent in (second, different, first[:, ::-1]):
        assert abs(np.corrcoef(first[:, 0], independent[:, 0])[0, 1]) < 0.12


def test_permutations(target: Target) -> None:
    backend = target.backend
    stream = backend.random(0, target.device)
    first, second = stream.permutation(32), stream.permutation(32)
    assert backend.device_of(first) == target.device
    assert sorted(backend.to_numpy(first)) == list(range(32))
    assert list(backend.to_numpy(first)) != list(backend.to_numpy(second))


def test_a_bad_rng_is_refused(target: Target) -> None:
    with pytest.raises(TypeError):
        target.backend.random("seed", target.device)


@pytest.mark.parametrize("axis", [None, 1], ids=["scalar", "vector"])
def test_value_and_grad(axis: int | None, target: Target) -> None:
    backend = target.backend
    if not target.has_gradients:
        pytest.skip(f"{backend.name} has no gradients")

    def function(arrays: list[Array]) -> Array:
        assert backend.is_traced(arrays)
        x, shared, _unused = arrays
        return backend.xp.sum(x * backend.stop_gradient(x) * shared, axis=axis)

    arrays = [target.put(x) for x in (X, X[-1], X)]
    value, gradients = backend.value_and_grad(function, arrays)
    expected = [np.sum(X**2 * X[-1], axis), X * X[-1], np.sum(X**2, axis=0), 0 * X]
    target.expect("operations", target.fetch([value, *gradients]), expected)


@pytest.mark.parametrize("factor", [0.5, 0.0])
def test_adam(factor: float, target: Target) -> None:
    if not target.has_gradients:
        pytest.skip(f"{target.backend.name} has no gradients")
    weights, gradient, mean = target.rounded(X.T)
    # A factor of zero must clear a gradient that is not finite.
    raw, gradient = gradient if factor else gradient + np.inf, factor * gradient
    given = [weights, raw, mean, mean**2 + 1, 3.0, 0.125, factor]
    arguments = [target.put(x) for x in given]
    results = target.fetch(target.backend.adam(*arguments))
    square = 0.999 * (mean**2 + 1) + 0.001 * gradient**2
    mean = 0.9 * mean + 0.1 * gradient
    step = mean / (1 - 0.9**3) / (np.sqrt(square / (1 - 0.999**3)) + 1e-8)
    target.expect("Adam", results, [weights - 0.125 * step, mean, square])
    target.expect("Adam", target.fetch(arguments), given)


def test_compile_and_call(target: Target) -> None:
    backend = target.backend

    def program(fixed: tuple[Array, ...], x: Array, absent: None) -> tuple[Array, ...]:
        return x * fixed[0], backend.xp.sum(x, axis=1)

    compiled = backend.compile(program)
    calls = [(X[-n], x + n) for n in range(1, 5) for x in (X, X[:5])]
    results = [compiled((target.put(w),), target.put(x), None) for w, x in calls]
    for (w, x), result in zip(calls, results, strict=True):
        called = backend.call(program, (target.put(w),), target.put(x), None)
        actual = target.fetch([*result, *called])
        target.expect("compiled against eager", actual, 2 * [x * w, x.sum(axis=1)])


@pytest.mark.parametrize("rows", [0, 1, 8, 21])
def test_map_rows(rows: int, target: Target) -> None:
    backend, x = target.backend, X[len(X) - rows :]

    def program(fixed: tuple[Array, ...], x: Array, absent: None) -> tuple[Array, ...]:
        return x * fixed[0], backend.xp.sum(x, axis=1)

    # Rows this wide come a few to a chunk, even on a GPU.
    fixed, inputs = (target.put(X[-1]),), [target.put(x), None]
    results = backend.map_rows(backend.compile(program), fixed, inputs, 2**26)
    expected = [x * X[-1], x.sum(axis=1)]
    target.expect("chunked against whole", target.fetch(results), expected)


def test_map_rows_shares_a_last_input_of_one_row(target: Target) -> None:
    backend = target.backend
    program = backend.compile(lambda fixed, x, shared: (x * shared,))
    results = backend.map_rows(program, (), [target.put(X), target.put(X[-1:])], 2**26)
    target.expect("chunked against whole", target.fetch(results), [X * X[-1:]])


def test_join_rows(target: Target) -> None:
    blocks = ((target.put(x), target.put(x[:, 0])) for x in np.split(X, [12, 24]))
    results = target.backend.join_rows(blocks, len(X))
    target.expect("chunked against whole", target.fetch(results), [X, X[:, 0]])


def test_split_scan_and_write_rows(target: Target) -> None:
    backend, x = target.backend, target.put(X)

    def step(state: tuple[Array, ...], index: Any, part: Array) -> tuple[Array, ...]:
        total = state[0] + part
        return total, backend.write_rows(state[1], total, 8 * index)

    start = target.put(0 * X[:8]), target.put(0 * X)
    results = [*backend.split(x, (5, len(X) - 5)), *backend.scan(step, start, 4, [x])]
    sums = np.cumsum(X.reshape(4, 8, 3), axis=0)
    expected = [X[:5], X[5:], sums[-1], sums.reshape(X.shape)]
    target.expect("operations", target.fetch(results), expected)


def _polynomial(x: Array, terms: Sequence[Array], floor: float) -> tuple[Array, ...]:
    y = terms[0] + terms[1] * x + terms[2] * x * x
    return y, af.namespace(x).where(y > floor, y, floor)


def test_elementwise(target: Target) -> None:
    operands = [target.put(X), target.put(X[-3:])]
    results = target.backend.elementwise(_polynomial, operands, (False, True), (0.5,))
    y = X[-3:, 0] + X[-3:, 1] * X + X[-3:, 2] * X**2
    expected = [y, np.maximum(y, 0.5)]
    target.expect("fused against unfused", target.fetch(results), expected)
