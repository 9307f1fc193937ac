"""The parts of image flows."""

from functools import partial

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af

SHAPE = (2, 4, 3)
X = np.random.default_rng(0).standard_normal((4, *SHAPE))
NETWORK = partial(af.ResidualConvNet, hidden=4, blocks=1)


def test_squeeze_gathers_each_block(backend):
    y = host(af.Squeeze().forward(backend.asarray(X)))
    blocks = [X[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
    np.testing.assert_array_equal(y, np.concatenate(blocks, axis=-1))
    np.testing.assert_array_equal(host(af.Squeeze().inverse(backend.asarray(y))), X)


def test_factor_out_leaves_the_rest():
    y, log_det = af.FactorOut(af.Scale(2.0)).forward_and_log_det(X)
    np.testing.assert_array_equal(y, X * [2, 1, 1])
    np.testing.assert_allclose(log_det, np.full(4, 8 * np.log(2)))


@pytest.mark.parametrize("complement", [False, True])
@pytest.mark.parametrize(
    ("cls", "mask"),
    [
        (af.ChannelCoupling, af.masks.channel),
        (af.CheckerboardCoupling, af.masks.checkerboard),
    ],
)
def test_a_coupling_keeps_what_its_mask_says(cls, mask, complement):
    layer = cls(SHAPE, NETWORK, complement=complement)
    np.testing.assert_array_equal(layer.forward(X), X)
    kept = (perturbed(layer).forward(X) == X).all(axis=0)
    np.testing.assert_array_equal(kept, mask(SHAPE) != complement)


def test_the_scale_is_bounded_however_large_the_network_is():
    layer = af.ChannelCoupling(SHAPE, NETWORK)
    layer = af.with_parameters(layer, {"conditioner.network.last.bias": [1e6] * 4})
    np.testing.assert_allclose(layer.forward_log_det(X), np.full(4, 2 * 16))


def test_a_network_broadcasts_images_with_contexts():
    network, contexts = perturbed(af.ConvNet(3, 2, 4, context=2)), np.eye(2)
    both = network(X[0], contexts)
    np.testing.assert_allclose(both, [network(X[0], c) for c in contexts])
    assert not np.allclose(*both)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: af.Squeeze().forward(X[:, :1]), "even height and width"),
        (lambda: af.Squeeze().inverse(X), "multiple of 4"),
        (lambda: af.FactorOut(af.Squeeze()).forward(X), "must keep the shape"),
        (lambda: af.FactorOut(af.Exp()).forward(X[..., :1]), "at least 2 channels"),
        (lambda: af.FactorOut(af.ExpandDims()), "one image to another"),
        (lambda: af.ChannelCoupling((2, 2, 1)), "at least 2 channels"),
        (lambda: af.ChannelCoupling(SHAPE, af.ConvNet(1, 4)), "makes a network"),
        (lambda: af.ChannelCoupling(SHAPE).forward(X[:, :1]), "events of shape"),
        (lambda: af.ConvNet(2, 2)(X), r"height, width, 2\)"),
        (lambda: af.ImageFlow(af.Normal((3,)), af.Exp()), "one image"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def calibrated(layer, x):
    """A fit whose learning rate is zero changes nothing but ActNorm."""
    flow = layer(af.Repeat(af.Normal(af.Const(0.0), af.Const(1.0)), 2))
    options = {"epochs": 1, "validation": 0, "progress": False}
    return af.fit(flow, x, learning_rate=lambda step: 0, **options)[0].bijection


TABLE = np.random.default_rng(0).normal([5, -300], [0.01, 20], (256, 2))


def test_fit_sets_actnorm_once(backend, tmp_path):
    layer = calibrated(af.ActNorm(2), TABLE)
    np.testing.assert_allclose(host(layer.shift), TABLE.mean(axis=0))
    np.testing.assert_allclose(host(layer.scale), TABLE.std(axis=0))
    af.save(layer, tmp_path / "layer")
    again = calibrated(af.load(tmp_path / "layer"), TABLE + 1)
    np.testing.assert_array_equal(host(again.shift), host(layer.shift))


def test_each_actnorm_sees_what_those_before_it_give():
    layers = [af.ActNorm(2).invert(), af.Sinh(), af.ActNorm(2)]
    z = calibrated(af.Chain(layers), TABLE).inverse(TABLE)
    np.testing.assert_allclose([z.mean(0), z.std(0)], [[0, 0], [1, 1]], atol=1e-9)


def test_a_frozen_actnorm_is_left_alone():
    chain = calibrated(af.Chain([af.Shift((2,)), af.freeze(af.ActNorm(2))]), TABLE)
    np.testing.assert_array_equal(chain.forward(TABLE), TABLE)


def test_a_constant_channel_keeps_its_scale():
    x = np.stack([np.full(64, 0.1), np.arange(64.0)], axis=1)
    flow = af.ActNorm(2)(af.Repeat(af.Normal(af.Const(0.0), af.Const(1.0)), (1, 2)))
    options = {"epochs": 1, "validation": 0, "progress": False}
    fitted, _ = af.fit(flow, x[:, None], learning_rate=lambda step: 0, **options)
    np.testing.assert_allclose(fitted.bijection.scale, [1, x[:, 1].std()], rtol=1e-6)
