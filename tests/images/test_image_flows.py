"""Whole image flows: densities, pixels, samples and memory."""

import math
import tracemalloc

import numpy as np
import pytest
from helpers import host, perturbed
from scipy import special, stats

import arrayflows as af

SHAPE = (4, 8, 1)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, *SHAPE), dtype=np.uint8)
PIXELS[0, 0, :2, 0] = 0, 255
LABELS = np.eye(2)[[0, 1, 1, 0]]


def glow(shape=SHAPE, **options):
    return af.Glow(shape, **{"steps": 1, "hidden": 4} | options)


def real_nvp(shape=SHAPE, **options):
    return af.ImageRealNVP(shape, **{"blocks": 1, "hidden": 2} | options)


@pytest.mark.parametrize("make", [glow, real_nvp])
@pytest.mark.parametrize("shape", [SHAPE, (4, 4, 3)])
def test_the_density_is_that_of_a_dense_jacobian(make, shape):
    flow, size = perturbed(make(shape, context=2, dtype="float64")), math.prod(shape)
    x = np.random.default_rng(0).uniform(0.1, 0.9, shape)
    steps = 1e-6 * np.eye(size).reshape(size, *shape)
    change = flow.encode(x + steps, LABELS[0]) - flow.encode(x - steps, LABELS[0])
    expected = stats.norm.logpdf(flow.encode(x, LABELS[0])).sum()
    expected += np.linalg.slogdet(change.reshape(size, size) / 2e-6)[1]
    assert flow.log_prob(x, LABELS[0]) == pytest.approx(expected, abs=1e-6)
    assert flow.log_prob(x, LABELS[1]) != pytest.approx(expected, abs=1e-3)


def test_every_backend_scores_and_decodes_alike(backend):
    flow, x = perturbed(glow(context=2)), af.dequantise(backend.asarray(PIXELS), rng=0)
    expected = flow.to("numpy", dtype="float64").log_prob(host(x), LABELS)
    np.testing.assert_allclose(host(flow.log_prob(x, LABELS)), expected, rtol=1e-4)
    latents = flow.encode(backend.asarray(PIXELS), LABELS)
    assert latents.shape == PIXELS.shape
    again = host(af.to_pixels(flow.decode(latents, LABELS)))
    np.testing.assert_array_equal(again, PIXELS, strict=True)
    assert af.bits_per_dim(flow, backend.asarray(PIXELS), LABELS) == pytest.approx(
        8 - expected.mean() / (32 * math.log(2)), rel=1e-4
    )


@pytest.mark.parametrize("make", [glow, real_nvp])
@pytest.mark.parametrize(("shape", "alpha"), [((4, 4), 1e-6), ((4, 4, 3), 0.05)])
def test_a_new_flow_is_normal_in_the_logits(make, shape, alpha):
    x = np.random.default_rng(0).random(shape)
    p = alpha + (1 - 2 * alpha) * x
    slopes = np.log((1 - 2 * alpha) / (p * (1 - p)))
    expected = np.sum(stats.norm.logpdf(special.logit(p)) + slopes)
    assert make(shape, dtype="float64").log_prob(x) == pytest.approx(expected)


def test_real_nvp_has_the_layout_of_its_paper():
    flow = af.ImageRealNVP((32, 32, 3), scales=2, blocks=8, hidden=64)
    found = [
        (type(node).__name__[:7], node.shape, node.complement, len(net.middle), width)
        for _, node in af.tree.walk(flow)
        if isinstance(node, af.ChannelCoupling | af.CheckerboardCoupling)
        for net in [node.conditioner.network]
        for width in net.first.bias.shape
    ]
    groups = [
        ("Checker", (32, 32, 3), 3, 64),
        ("Channel", (16, 16, 12), 3, 128),
        ("Checker", (16, 16, 6), 4, 128),
    ]
    assert found[::-1] == [
        (kind, shape, turn % 2 == 1, 16, width)
        for kind, shape, count, width in groups
        for turn in range(count)
    ]


def test_a_temperature_scales_the_latents(backend):
    flow = perturbed(glow(alpha=0.05), 0.02)
    warm, cool, frozen = [
        flow.to("numpy").encode(host(flow.sample(4, rng=0, temperature=temperature)))
        for temperature in (1, 0.5, 0)
    ]
    np.testing.assert_allclose(cool, warm / 2, atol=1e-4)
    np.testing.assert_allclose(frozen, 0, atol=1e-4)


def test_pixels_survive_every_scale(backend):
    levels = np.arange(256, dtype=np.uint8)
    x = af.dequantise(backend.asarray(levels), rng=0)
    assert stats.kstest(host(x) * 256 - levels, "uniform").pvalue > 1e-3
    for floats in (x, backend.asarray(levels / np.float32(255))):
        np.testing.assert_array_equal(host(af.to_pixels(floats)), levels, strict=True)


def test_bits_per_dim_takes_images_in_any_form():
    flow, grey = perturbed(glow()), PIXELS[..., 0]
    forms = [PIXELS / 255, PIXELS.astype(int), grey, grey.reshape(2, 2, 4, 8)]
    bits = af.bits_per_dim(flow, PIXELS)
    assert [af.bits_per_dim(flow, images) for images in forms] == [bits] * 4
    assert af.bits_per_dim(flow, PIXELS, rng=1) != bits


def test_bits_per_dim_counts_the_levels_in_use(monkeypatch):
    monkeypatch.setattr("arrayflows.images.flow.BLOCK_ENTRIES", 64)
    darkest_quarter = af.Repeat(af.Uniform(0.0, 0.25), SHAPE)
    assert af.bits_per_dim(darkest_quarter, PIXELS[:3] // 4) == pytest.approx(6)


def test_many_images_take_little_memory(monkeypatch):
    # Each thread holds a chunk, so the peak would depend on the machine.
    monkeypatch.setattr(af.get_backend("numpy"), "_most_threads", lambda: 1)
    flow, x = glow((16, 16, 1), hidden=64), np.full((2048, 16, 16, 1), 0.5, np.float32)
    flow.log_prob(x[:256])  # compiling allocates too
    tracemalloc.start()
    flow.log_prob(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2048 * 8 * 8 * 64 * 4  # one layer's output for all the images


COLOUR = np.zeros((20, 4, 8, 3), np.uint8)


@pytest.mark.parametrize("call", [af.fit, af.bits_per_dim, af.ImageFlow.encode])
@pytest.mark.parametrize(
    ("images", "message"),
    [
        (COLOUR + 255.0, r"floats in \[0, 1\], but holds float64 from 255"),
        (COLOUR - 1.0, r"floats in \[0, 1\], but holds float64 from -1"),
        (COLOUR * np.nan, "from nan"),
        (COLOUR + np.int16(256), "integers from 0 to 255"),
        (np.moveaxis(COLOUR, -1, 1), "channels come first"),
        (COLOUR[:, :2], r"must have shape \(\.\.\., 4, 8, 3\)"),
    ],
)
def test_wrong_images_are_named(call, images, message):
    with pytest.raises(ValueError, match=message):
        call(glow((4, 8, 3)), images)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: glow((28, 30, 1), scales=3), "multiples of 8.*24×24 or 32×32"),
        (lambda: real_nvp((5, 4)), "multiples of 2.*4×4 or 6×4"),
        (lambda: glow((3, 32, 32)), r"as \(height, width, channels\)"),
        (lambda: glow(step=1), "no argument 'step'"),
        (lambda: glow().log_prob(PIXELS), "bits_per_dim"),
        (lambda: glow().encode(np.moveaxis(PIXELS, -1, 1)), "channels come first"),
        (lambda: glow().sample(temperature=-1), "temperature must"),
        (lambda: af.bits_per_dim(glow(), PIXELS[:0]), "empty"),
        (lambda: af.bits_per_dim(glow(context=2), PIXELS), "needs a context"),
        (lambda: af.bits_per_dim(af.NSF(2), PIXELS), "one image"),
        (lambda: af.to_pixels(PIXELS), "floats"),
        (lambda: af.to_pixels([np.nan]), "NaN"),
        (lambda: af.fit(af.NSF(2), np.eye(2), flip=True), "only an image flow"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_no_noise_carries_a_pixel_into_the_next_level():
    pixels = np.full(2**20, 200, np.uint8)
    np.testing.assert_array_equal(af.to_pixels(af.dequantise(pixels, rng=0)), pixels)
