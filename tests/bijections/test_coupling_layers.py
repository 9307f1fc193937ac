"""Masks, couplings, conditioners and contexts."""

import copy
import math
import pickle

import numpy as np
import pytest
from helpers import host, perturbed
from numpy.testing import assert_allclose, assert_array_equal

import arrayflows as af

MASK = np.array([False, True, False, True, False])


def coupling(transformer=None, context=0, mask=MASK):
    transformer = transformer or af.Affine()
    conditioner = af.Conditioner.mlp(mask, transformer, context, hidden=(4,))
    return af.Coupling(mask, conditioner)


class Stretch(af.ScalarBijection):
    """y = a · sinh x, written as a user would."""

    a: np.ndarray

    def transform(self, x):
        return self.a * af.namespace(x).sinh(x)

    def untransform(self, y):
        return af.namespace(y).asinh(y / self.a)

    def log_derivative(self, x, y):
        xp = af.namespace(x)
        return xp.log(self.a * xp.cosh(x))


def test_masks():
    assert af.masks.half(5).tolist() == [1, 1, 0, 0, 0]
    assert af.masks.alternating(5).tolist() == [1, 0, 1, 0, 1]
    board = af.masks.checkerboard((2, 3, 2))
    assert board[..., 0].tolist() == board[..., 1].tolist() == [[0, 1, 0], [1, 0, 1]]
    assert af.masks.channel((2, 1, 3)).tolist() == [[[1, 0, 0]]] * 2
    one, same, other = [af.masks.random(20, seed) for seed in (1, 1, 2)]
    assert one.tolist() == same.tolist() != other.tolist()
    assert one.sum() == 10


@pytest.mark.parametrize("mask", [MASK, af.masks.checkerboard((2, 3, 2))])
def test_split_and_merge(backend, rng, mask):
    x, layer = rng.normal(size=(4, *mask.shape)), af.Coupling(mask, af.Shift)
    kept, changed = layer.split(backend.asarray(x))
    assert_array_equal(host(kept), x[:, mask])
    assert_array_equal(host(changed), x[:, ~mask])
    assert_array_equal(host(layer.merge(kept, changed)), x)


def test_a_function_as_conditioner_is_called_once_each_way(backend, rng):
    calls = []

    def conditioner(kept):
        calls.append(tuple(kept.shape))
        return af.Affine(1.0, af.namespace(kept).exp(kept))

    layer, x = af.Coupling(af.masks.half(10), conditioner), rng.normal(size=(32, 10))
    y, log_det = layer.forward_and_log_det(backend.asarray(x))
    assert_allclose(host(y), np.hstack([x[:, :5], 1 + np.exp(x[:, :5]) * x[:, 5:]]))
    assert_allclose(host(log_det), x[:, :5].sum(1), strict=True)
    assert_allclose(host(layer.inverse(y)), x)
    assert calls == [(32, 5)] * 2


def test_a_predicted_scale_that_underflows_spoils_only_its_row(backend):
    layer = af.Coupling([True, False], lambda x: af.Scale(af.namespace(x).exp(x)))
    x = backend.asarray(np.array([[1.0, 1.0], [-1e6, 1.0]]))
    assert_allclose(host(layer.forward_log_det(x)), [1, -np.inf])


def test_a_new_coupling_is_the_identity(backend, kernel, rng):
    x = rng.normal(size=(4, 5))
    layer = coupling(af.RationalQuadraticSpline.trainable(bins=2))
    y, log_det = layer.forward_and_log_det(x)
    assert_allclose(host(y), x, atol=1e-12)
    assert_allclose(host(log_det), 0, atol=1e-12)


def test_a_users_scalar_bijection_is_a_transformer(backend, rng, tmp_path):
    layer, x = coupling(Stretch(af.positive_parameter(2.0))), rng.normal(size=(4, 5))
    assert_allclose(host(layer.forward(x)), np.where(MASK, x, 2 * np.sinh(x)))
    _, gradients = af.value_and_grad(lambda layer: layer.forward_log_det(x).sum())(
        layer
    )
    assert_allclose(host(gradients["conditioner.network.layers.1.bias"]), [4] * 3)
    layer = perturbed(layer)
    af.save(layer, tmp_path / "layer.safetensors")
    loaded = af.load(tmp_path / "layer.safetensors", backend="numpy")
    assert_allclose(loaded.inverse(host(layer.forward(x))), x)


def test_a_chain_is_a_transformer(backend, rng):
    layer = coupling(af.Chain([af.Scale(2.0), af.Sinh(), af.Shift(1.0)]))
    x = rng.normal(size=(4, 5))
    assert_allclose(host(layer.forward(x)), np.where(MASK, x, np.sinh(2 * x) + 1))


def test_the_affine_scale_is_bounded_but_can_grow(backend):
    x = backend.asarray(np.ones(1))
    assert_allclose(host(af.BoundedAffine(0.0, 1e6).forward(x)), math.exp(2))
    assert_allclose(host(af.BoundedAffine(0.0, 1e6, math.log(50)).forward(x)), 50)


def test_context_reaches_nested_and_inverted_layers(backend, rng):
    layer, x = perturbed(coupling(context=2)), rng.normal(size=(5, 5))
    nested = af.Chain([af.Chain([af.Shift(0.0), af.invert(af.Chain([layer]))])])
    contexts = rng.normal(size=(5, 2))
    y = host(nested.forward(x, contexts))
    assert_allclose(y, host(layer.inverse(x, contexts)))
    shared = host(nested.forward(x, contexts[0]))
    assert np.isclose(y, shared).all(axis=1).tolist() == [1, 0, 0, 0, 0]


def test_context_is_shared_along_extra_event_axes(backend, rng):
    layer = af.Chain([perturbed(coupling(context=2)), af.Sinh()])
    x, contexts = rng.normal(size=(3, 3, 5)), rng.normal(size=(3, 2))
    y, log_det = layer.forward_and_log_det(x, contexts, event_ndims=2)
    expected, each = layer.forward_and_log_det(x, contexts[:, None])
    assert_allclose(host(y), host(expected))
    assert_allclose(host(layer.forward(x, contexts, event_ndims=2)), host(expected))
    assert_allclose(host(log_det), host(each).sum(1), strict=True)


@pytest.mark.parametrize("shape", [(2,), (3, 2)])
def test_partial_fixes_the_context(backend, rng, shape):
    layer, context = perturbed(coupling(context=2)), rng.normal(size=shape)
    fixed, x = af.Partial(layer, context=context), rng.normal(size=(4, 1, 5))
    assert fixed.context_size == 0
    assert len(af.parameters(fixed)) == len(af.parameters(layer))
    y = fixed.forward(x)
    assert_allclose(host(y), host(layer.forward(x, context)), strict=True)
    assert_allclose(host(fixed.inverse(y)), np.broadcast_to(x, y.shape))
    assert fixed(af.Normal((5,), 1.0)).batch_shape == shape[:-1]


def test_nothing_is_cached(backend, kernel, rng):
    layer = perturbed(coupling(af.RationalQuadraticSpline.trainable(bins=2)))
    x = rng.normal(size=(4, 5))
    before = [host(layer.forward(x)) for _ in range(3)][-1]
    x[:] = x[::-1].copy()
    assert_allclose(host(layer.forward(x)), before[::-1])
    zeros = {path: 0 * value for path, value in af.parameters(layer).items()}
    assert_allclose(host(af.with_parameters(layer, zeros).forward(x)), x)


def test_copies_are_equal_after_a_backward_pass(backend, rng):
    layer, x = perturbed(coupling()), rng.normal(size=(4, 5))
    af.value_and_grad(lambda layer: layer.forward(x).sum())(layer)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_array_equal(host(other.forward(x)), host(layer.forward(x)))


def through(conditioner):
    return af.Coupling(MASK, conditioner).forward(np.ones((4, 5)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.Conditioner(af.MLP(2, 1), af.Shift(), 3), ValueError, "1 out.* 3"),
        (lambda: through(af.Conditioner(abs, af.Shift(), 3)), ValueError, "2 out.* 3"),
        (lambda: through(af.Conditioner(np.sum, af.Shift(), 3)), ValueError, "4, 3"),
        (lambda: af.Conditioner.mlp(MASK, af.Shift((3,))), ValueError, "one number"),
        (lambda: af.Conditioner.mlp(MASK, af.Exp()), ValueError, "trainable"),
        (lambda: af.Conditioner.mlp(MASK, af.Affine), TypeError, "transformer must"),
        (lambda: af.Coupling(~MASK, coupling().conditioner), ValueError, "keeps 3"),
        (lambda: af.Coupling([0, 2], af.Shift), ValueError, "mask must be"),
        (lambda: af.Coupling(MASK, None), TypeError, "conditioner must be"),
        (lambda: through(abs), TypeError, "must return a Bijection"),
        (lambda: through(af.Shift), ValueError, r"\(4, 2\).*\(4, 3\)"),
        (lambda: through(lambda x: af.Shift((2, 1, 1))), ValueError, r"\(2, 4, 3\)"),
        (lambda: coupling()(np.ones(4)), ValueError, r"\(5,\).*\(4,\)"),
        (lambda: coupling().merge(np.ones(3), np.ones(2)), ValueError, "kept and"),
        (lambda: coupling(context=2)(np.ones(5)), ValueError, "needs a context"),
        (lambda: coupling()(np.ones(5), np.ones(2)), ValueError, "takes no context"),
        (lambda: coupling(context=2)(np.ones(5), np.ones(3)), ValueError, "2.*3"),
        (
            lambda: coupling(context=2)(np.ones((4, 5)), np.ones((3, 2))),
            ValueError,
            "does not match a batch",
        ),
        (
            lambda: af.Chain([coupling(context=2), coupling(context=3)]),
            ValueError,
            "different widths",
        ),
        (lambda: af.Partial(coupling(), np.ones(2)), ValueError, "takes no context"),
        (lambda: af.masks.checkerboard((4,)), ValueError, "height, width"),
        (lambda: af.masks.half(2.5), TypeError, "features must be an integer"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_transformer_that_needs_a_context_is_refused():
    class Conditional(af.Shift):
        context_size = 2

    with pytest.raises(ValueError, match="transformer must take no context"):
        af.Conditioner.mlp([True, False], Conditional())
    with pytest.raises(ValueError, match="transformer must take no context"):
        af.Autoregressive(2, Conditional(), context=2)


def test_a_zero_output_leaves_the_weights_of_later_networks_as_they_were():
    def second(zero_output):
        rng = np.random.default_rng(0)
        af.MLP(3, 5, (4,), zero_output=zero_output, seed=rng)
        return af.parameters(af.MLP(3, 5, (4,), seed=rng))

    np.testing.assert_equal(second(True), second(False))
