"""Each backend's convolution, against SciPy and against the product's own adjoint."""

import numpy as np
import pytest
from helpers import host
from scipy import signal

from arrayflows.backend.convolution import ProductConvolution

# (outputs, size, inputs, height, width): widening, narrowing, 1×1, over both edges.
CASES = [(3, 3, 2, 4, 5), (2, 3, 3, 4, 5), (2, 1, 3, 4, 5), (1, 5, 2, 1, 2)]


def oracle(weight, images, bias):
    edge = (weight.shape[1] // 2,) * 2
    padded = np.pad(images, [(0, 0), edge, edge, (0, 0)])
    maps = [signal.correlate(padded, w[None], "valid", "direct") for w in weight]
    return np.concatenate(maps, axis=-1) + bias


def operands(outputs, size, inputs, height, width):
    shapes = (outputs, size, size, inputs), (2, height, width, inputs), (outputs,)
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(backend, case):
    arrays, rng = operands(*case), np.random.default_rng(1)
    expected = oracle(*arrays)
    seed = rng.standard_normal(expected.shape)

    def total(arrays):
        return backend.xp.sum(backend.convolve(*arrays, True) * backend.asarray(seed))

    placed = [backend.asarray(x) for x in arrays]
    np.testing.assert_allclose(host(backend.convolve(*placed)), expected, atol=1e-12)
    value, gradients = backend.value_and_grad(total, placed)
    assert float(value) == pytest.approx(np.sum(np.maximum(expected, 0) * seed))
    for i, gradient in enumerate(gradients):
        # It is affine in each operand, so a whole step gives the exact slope.
        step = rng.standard_normal(arrays[i].shape)
        moved = oracle(*[x + step if j == i else x for j, x in enumerate(arrays)])
        slope = np.sum((moved - expected) * seed * (expected > 0))
        assert np.sum(host(gradient) * step) == pytest.approx(slope)


@pytest.mark.parametrize("case", CASES)
def test_the_default_needs_only_the_standard(case):
    xp = pytest.importorskip("array_api_strict")
    convolve = ProductConvolution(type("Strict", (), {"xp": xp}))
    arrays = operands(*case)
    result = convolve(*map(xp.asarray, arrays), False)
    np.testing.assert_allclose(np.from_dlpack(result), oracle(*arrays), atol=1e-12)


@pytest.mark.parametrize("case", CASES[:2])
def test_one_image_never_reaches_another(backend, case):
    weight, images, bias = operands(*case)
    images[0] = np.nan
    result = backend.convolve(*map(backend.asarray, (weight, images, bias)))
    np.testing.assert_allclose(host(result)[1:], oracle(weight, images[1:], bias))
