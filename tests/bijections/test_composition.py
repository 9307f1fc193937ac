"""Chains, inverses, shape layers, carried densities and intervals."""

import math

import numpy as np
import pytest
from helpers import host, perturbed
from numpy.testing import assert_allclose, assert_array_equal

import arrayflows as af
from arrayflows import Interval


def halves():
    return af.Rearrange(
        lambda x: [x[..., :1], x[..., 1:]],
        lambda parts: af.namespace(parts[0]).concat(parts, axis=-1),
    )


def folding(**ranks):
    return af.Rearrange(
        lambda x: x.reshape(*x.shape[:-1], 2, 3),
        lambda y: y.reshape(*y.shape[:-2], 6),
        **ranks,
    )


def test_an_empty_chain_is_the_identity(backend, rng):
    x = rng.normal(size=(2, 3))
    y, log_det = af.Chain([]).inverse_and_log_det(backend.asarray(x), event_ndims=1)
    assert_array_equal(host(y), x)
    assert_array_equal(host(log_det), np.zeros(2), strict=True)


def test_nested_inverses_have_the_right_sign(backend):
    inner = af.invert(af.Chain([af.Scale(2.0), af.invert(af.Scale(5.0))]))
    nested = af.invert(af.Chain([inner, af.Scale(3.0)]))
    y, log_det = nested.forward_and_log_det(backend.asarray(np.ones(1)))
    assert_allclose(host(y), 2 / 15)
    assert_allclose(host(log_det), math.log(2 / 15))


def test_a_square_batch_gives_the_values_of_its_rows(backend, rng):
    chain = perturbed(af.Chain([af.Sinh(), af.LULinear(3), af.Scale((3,))]))
    x = rng.normal(size=(3, 3))
    y, log_det = chain.forward_and_log_det(x)
    for index, row in enumerate(x):
        own, own_log_det = chain.forward_and_log_det(row)
        assert_allclose(host(y)[index], host(own))
        assert_allclose(host(log_det)[index], host(own_log_det), strict=True)
    empty = chain.forward_and_log_det(x[:0])
    assert [tuple(each.shape) for each in empty] == [(0, 3), (0,)]


def test_a_later_parameter_broadcasts_the_input_for_all_layers(backend):
    chain = af.Chain([af.Scale(2.0), af.Shift(np.zeros((4, 3))), af.Permute([2, 0, 1])])
    y, log_det = chain.forward_and_log_det(backend.asarray(np.ones(1)))
    assert y.shape == (4, 3)
    assert_allclose(host(log_det), np.full(4, 3 * math.log(2)), strict=True)


@pytest.mark.parametrize("shape", [(10, 7), (10,), ()])
def test_the_density_decides_the_event_axes(backend, rng, shape):
    x, density = rng.normal(size=(10, 7)), rng.normal(size=shape)
    y, carried = af.Exp().forward_with_density(backend.asarray(x), density)
    assert_allclose(host(carried), density - x.reshape(*shape, -1).sum(-1))
    back, restored = af.Exp().inverse_with_density(y, carried)
    assert_allclose(host(back), x)
    assert_allclose(host(restored), density)


@pytest.mark.parametrize(
    ("layer", "before", "after"),
    [
        (af.Reshape((6,), (2, 3)), (6,), (2, 3)),
        (af.Reshape((1, 1), ()), (1, 1), ()),
        (af.ExpandDims(), (), (1,)),
        (af.ExpandDims(-2), (3,), (1, 3)),
        (af.SqueezeDims(-2), (1, 3), (3,)),
    ],
)
def test_shape_layers_in_a_chain(backend, rng, layer, before, after):
    x = rng.normal(size=(4, *before))
    chain = af.Chain([af.Scale(2.0), layer, af.Scale(3.0)])
    y, log_det = chain.forward_and_log_det(backend.asarray(x))
    assert_allclose(host(y), 6 * x.reshape(4, *after), strict=True)
    assert_allclose(host(log_det), np.full(4, x[0].size * math.log(6)), strict=True)
    back, density = chain.inverse_with_density(y, -log_det)
    assert_allclose(host(back), x, strict=True)
    assert_allclose(host(density), np.zeros(4), atol=1e-12, strict=True)


@pytest.mark.parametrize("factor", [1, 2])
def test_rearrange_gives_and_takes_lists(backend, rng, factor):
    split = halves() if factor == 1 else af.Chain([af.Scale(2.0), halves()])
    x = rng.normal(size=(4, 3))
    parts, density = split.forward_with_density(backend.asarray(x), np.zeros(4))
    assert type(parts) is list
    assert_allclose(host(parts[1]), factor * x[:, 1:])
    assert_allclose(host(density), np.full(4, -3 * math.log(factor)), strict=True)
    assert_allclose(host(split.forward(backend.asarray(x))[0]), factor * x[:, :1])
    assert_allclose(host(split.inverse(tuple(parts))), x)
    back, restored = af.invert(split).forward_with_density(parts, density)
    assert_allclose(host(back), x)
    assert_allclose(host(restored), np.zeros(4), atol=1e-12, strict=True)


def test_a_list_passes_between_rearranges_in_a_flow(backend, rng):
    swap = af.Rearrange(lambda parts: parts[::-1], lambda parts: parts[::-1])
    join = af.Rearrange(halves().functions[1], lambda y: [y[..., :2], y[..., 2:]])
    base, x = af.Normal(np.arange(3.0), 1.0), backend.asarray(rng.normal(size=(4, 3)))
    flow = af.Chain([halves(), swap, join, af.Sinh()])(base)
    same = af.Chain([af.Permute([1, 2, 0]), af.Sinh()])(base)
    assert flow.event_shape == (3,)
    assert_allclose(host(flow.log_prob(x)), host(same.log_prob(x)))


def test_rearrange_may_change_the_rank(backend):
    x = backend.asarray(np.ones((4, 6)))
    y, log_det = folding().forward_and_log_det(x)
    assert (y.shape, log_det.shape) == ((4, 2, 3), (4,))
    assert folding().inverse_log_det(y).shape == (4,)
    chain = af.Chain([folding(output_ndims=2), af.Scale(2.0)])
    assert_allclose(host(chain.inverse_log_det(y)), [-6 * math.log(2)] * 4)
    with pytest.raises(ValueError, match="output_ndims=1 do not describe"):
        af.Chain([folding(), af.Scale(2.0)]).forward(x)


@pytest.mark.parametrize(
    ("layers", "domain", "codomain"),
    [
        ([], Interval(), Interval()),
        ([af.Exp(), af.Shift(1.0)], Interval(), Interval(low=1.0)),
        ([af.Exp(), af.Scale(-2.0)], Interval(), Interval(high=0.0)),
        ([af.Shift(1.0), af.Exp().invert()], Interval(low=-1.0), Interval()),
        ([af.Tanh(), af.Affine(1.0, -3.0)], Interval(), Interval(-2.0, 4.0)),
        ([af.Exp(), af.Sigmoid(), af.ExpandDims()], Interval(), Interval(0.5, 1.0)),
        ([af.Exp(), af.Permute([1, 0])], Interval(), Interval(low=0.0)),
        ([af.Exp(), af.LULinear(2)], Interval(), Interval()),
        ([af.Sigmoid(), af.Logit()], Interval(), Interval()),
        (
            [af.Power(2.0), af.Shift(1.0)],
            Interval(low=0.0, closed=True),
            Interval(low=1.0, closed=True),
        ),
    ],
)
def test_a_chain_knows_its_intervals(backend, layers, domain, codomain):
    chain = af.Chain(layers).to(backend)
    assert (chain.domain, chain.codomain) == (domain, codomain)
    assert (chain.invert().codomain, chain.invert().domain) == (domain, codomain)


def test_an_image_may_differ_for_each_entry(backend):
    scale = af.Scale(backend.asarray(np.array([2.0, -3.0])))
    image = scale.image(Interval(1.0, 2.0, closed=True))
    assert_array_equal([host(image.low), host(image.high)], [[2, -6], [4, -3]])
    assert af.Permute([1, 0]).image(image) == Interval(-6.0, 4.0, closed=True)


def test_the_image_of_a_coupling_holds_both_parts():
    mask, unit = af.masks.half(2), Interval(0.0, 1.0)
    squashing = af.Coupling(mask, af.Conditioner.mlp(mask, af.GaussianCDF()))
    assert squashing.codomain == Interval()
    assert squashing.image(Interval(-1.0, 0.5)) == Interval(-1.0, 1.0)
    assert af.Coupling(mask, af.Shift).image(unit) == Interval()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.Chain([af.Exp]), TypeError, r"layers\[0\] must be a Bijection"),
        (lambda: af.Chain(af.Exp()), TypeError, "layers must be a list"),
        (lambda: af.invert(np.exp), TypeError, "must be a Bijection"),
        (lambda: af.Reshape((5,), (2, 3)), ValueError, r"\(5,\) and \(2, 3\)"),
        (lambda: af.Reshape((6,), (2, 3))(np.ones(5)), ValueError, r"\(6,\).*\(5,\)"),
        (lambda: af.ExpandDims(0), ValueError, "axis must be a negative"),
        (lambda: af.SqueezeDims()(np.ones(3)), ValueError, "must have size 1"),
        (lambda: af.Permute([0, 0]), ValueError, "order must hold each"),
        (lambda: af.Permute([0.5, 1]), TypeError, "order must be an integer"),
        (lambda: af.Permute([1, 0])(np.ones(3)), ValueError, r"\(2,\).*\(3,\)"),
        (lambda: af.Rearrange(np.flip, None), TypeError, "inverse must be callable"),
        (lambda: af.Chain([halves(), af.Exp()])(np.ones(3)), TypeError, "Exp takes"),
        (
            lambda: af.Exp().forward_with_density(np.ones((2, 3)), np.ones(3)),
            ValueError,
            "log_density must have the leading axes",
        ),
        (
            lambda: af.LULinear(3).forward_with_density(np.ones(3), np.ones(3)),
            ValueError,
            "event_ndims of at least 1",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
