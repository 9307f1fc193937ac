"""What `fit` does for images."""

import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import host

import arrayflows as af
from arrayflows.backend.group import Group
from arrayflows.images.recipe import ImageRecipe
from arrayflows.training.batches import Batches
from arrayflows.training.data import open_data
from arrayflows.training.noisy import Stream
from arrayflows.training.rows import Form, Rows
from arrayflows.training.stopping import Alarm

SHAPE = (2, 4, 1)
RNG = np.random.default_rng(0)
# The pixels of an image are alike, which only a coupling or a 1×1 convolution can use.
PIXELS = (
    RNG.integers(64, 192, (64, 1, 1, 1)) + RNG.integers(0, 4, (64, *SHAPE))
).astype(np.uint8)
fit = partial(af.fit, epochs=2, validation=0, progress=False)


def glow(**options):
    return af.Glow(SHAPE, scales=1, steps=2, hidden=4, **options)


def weights(flow):
    return np.concatenate([host(x).ravel() for x in af.parameters(flow).values()])


def test_every_backend_learns_and_takes_the_same_steps(backend):
    flow, history = fit(glow(), backend.asarray(PIXELS), epochs=40, flip=True)
    _, expected = fit(glow(backend="numpy"), PIXELS, epochs=40, flip=True)
    np.testing.assert_allclose(history.train[:2], expected.train[:2], rtol=1e-3)
    assert af.bits_per_dim(flow.to("numpy"), PIXELS) < 5.5  # independent pixels take 7


def test_pieces_take_the_step_of_the_whole_batch(backend, monkeypatch):
    options = {"context": np.eye(2)[np.arange(64) % 2], "epochs": 1}
    whole, _ = fit(glow(context=2, backend="numpy", dtype="float64"), PIXELS, **options)
    for each in (backend, backend.stand_in() or backend):
        monkeypatch.setattr(each, "count_pieces", lambda *sizes: 3)
    pieced, _ = fit(glow(context=2, dtype="float64"), PIXELS, **options)
    np.testing.assert_allclose(weights(pieced), weights(whole), atol=1e-6)
    assert not np.array_equal(
        weights(pieced), weights(whole)
    )  # summed in another order


def source(flip, training=True):
    backend, recipe = af.get_backend("numpy"), ImageRecipe(flip=flip)
    image = np.arange(8, dtype=np.uint8).reshape(SHAPE)
    form = recipe.form(Form(SHAPE, 0, "float32"))
    data = open_data(Rows(np.stack([image] * 512)), form)
    assert data.whole.x.dtype == np.uint8
    batches = Batches(data, 256, 0, "cpu", Group(backend))
    return recipe.source(batches, Stream.TRAINING if training else Stream.HELD_OUT)


def test_noise_is_fresh_for_each_batch_and_repeats_for_a_resumed_fit():
    first, again, second = [
        np.stack([x for x, *_ in source(flip=False).epoch(number)])
        for number in (0, 0, 1)
    ]
    np.testing.assert_array_equal(first, again)
    assert np.mean(first[0] == first[1]) < 0.01 > np.mean(first == second)
    noise = 256 * first - np.arange(8).reshape(SHAPE)
    assert 0 <= noise.min() < 0.01 < 0.99 < noise.max() <= 1


@pytest.mark.parametrize(("training", "share"), [(True, 0.5), (False, 0.0)])
def test_flips_mirror_half_of_the_training_images(training, share):
    x, *_ = next(source(True, training).epoch(0))
    image, pixels = np.arange(8).reshape(SHAPE), af.to_pixels(x)
    mirrored = (pixels == image[:, ::-1]).all(axis=(1, 2, 3))
    assert (pixels[~mirrored] == image).all()
    assert mirrored.mean() == pytest.approx(share, rel=0.2)


def test_other_forms_of_images_give_the_same_fit():
    expected = weights(fit(glow(), PIXELS)[0])
    for images in (PIXELS / 255, PIXELS[..., 0], PIXELS.tolist()):
        np.testing.assert_array_equal(weights(fit(glow(), images)[0]), expected)


def test_batches_of_images_are_split_and_fitted():
    _, history = fit(glow(), list(PIXELS.reshape(4, 16, *SHAPE)), validation=0.2)
    assert history.validation[1] < history.validation[0]


def test_a_fit_of_a_few_steps_does_not_overshoot():
    digits = pytest.importorskip("sklearn.datasets").load_digits().images[:64] / 16
    _, history = fit(af.Glow((8, 8)), digits)
    assert not history.skipped
    assert history.train[1] < history.train[0]


def test_blank_images_stay_finite():
    flow, history = fit(glow(), np.zeros_like(PIXELS))
    assert np.isfinite(weights(flow)).all()
    assert not history.skipped


def test_few_images_are_held_out():
    images = np.tile(PIXELS, (64, 1, 1, 1))
    _, history = af.fit(glow(), images, batch_size=256, epochs=1, progress=False)
    assert history.steps == (4096 - 256) // 256


def test_a_resumed_fit_ends_where_an_unbroken_one_does(tmp_path):
    options = {"flip": True, "checkpoint": tmp_path / "fit"}
    assert fit(glow(), PIXELS, time_limit=1e-9, **options)[1].steps == 1
    resumed, unbroken = fit(glow(), PIXELS, **options), fit(glow(), PIXELS, flip=True)
    np.testing.assert_array_equal(weights(resumed[0]), weights(unbroken[0]))
    with pytest.raises(ValueError, match="settings"):
        fit(glow(), PIXELS, checkpoint=tmp_path / "fit")


@pytest.mark.parametrize(("now", "rate"), [(20, 1), (65, 0.5), (100, 0)])
def test_the_rate_falls_to_zero_with_the_time(monkeypatch, now, rate):
    alarm = Alarm(100, 0.0, Group(af.get_backend("numpy")))
    monkeypatch.setattr("time.monotonic", lambda: now)
    alarm.reason()
    assert alarm.cooled(lambda step: 1.0)(0) == pytest.approx(rate)


def test_an_l2_penalty_gives_the_ridge_solution():
    x, flow = RNG.normal(4.0, 1.0, 256), af.Normal(0.0, af.Const(1.0))
    flow, _ = fit(flow, x, l2=0.5, epochs=300, learning_rate=0.1)
    assert flow.loc == pytest.approx(x.mean() / 2, rel=1e-3)


def test_the_cifar10_script_reads_the_binary_files_and_resumes(
    tmp_path, monkeypatch, capsys
):
    records = np.random.default_rng(0).integers(0, 256, (2, 3073), dtype=np.uint8)
    for name in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
        records.tofile(tmp_path / f"{name}.bin")
    script = Path(__file__).parents[2] / "examples" / "cifar10.py"
    options = ["--backend=numpy", "--blocks=0", "--hidden=1", "--seconds=1e-9"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, str(tmp_path), *options])
    for steps in (1, 2):
        names = runpy.run_path(str(script))
        assert f"after {steps} steps" in capsys.readouterr().out
    assert (
        names["test"][1, 2, 3].tolist() == records[1, 1 + 2 * 32 + 3 :: 1024].tolist()
    )
    assert af.load("cifar10.safetensors").event_shape == (32, 32, 3)
