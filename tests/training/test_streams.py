"""Memory maps and iterables of batches."""

import tracemalloc

import numpy as np
import pytest
from helpers import host, perturbed
from small import fit, small_flow, table

import arrayflows as af
from arrayflows.backend.group import Group
from arrayflows.training import data
from arrayflows.training.batches import Batches
from arrayflows.training.rows import Form, Rows


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(data, "BLOCK_ROWS", 1024)
    monkeypatch.setattr(data, "STRATA", 128)


@pytest.fixture
def mapped(tmp_path):
    def write(x):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, x)
        return np.load(path, mmap_mode="r")

    return write


def pieces(*arrays):
    for start in range(0, len(arrays[0]), 300):
        yield tuple(x[start : start + 300] for x in arrays)


def dealt(source, number=0):
    source = Batches(source, 256, 0, "cpu", Group(af.get_backend("numpy")))
    return [x[weights > 0] for x, _, weights in source.epoch(number)]


def opened(x):
    return data.open_data(Rows(x), Form((), 0, "float64"))


@pytest.mark.parametrize("kind", ["memory", "map", "list"])
def test_an_epoch_has_each_row_once_and_mixes_a_sorted_file(mapped, kind):
    x = np.arange(20_011.0)
    source = opened(
        {"memory": x, "map": mapped(x), "list": np.array_split(x, 2000)}[kind]
    )
    batches = dealt(source)
    np.testing.assert_array_equal(np.sort(np.concatenate(batches)), x)
    assert max(abs(batch.mean() / len(x) - 0.5) for batch in batches) < 0.15
    assert set(batches[0]) != set(dealt(source, 1)[0])


def test_the_held_out_rows_stay_apart_when_a_stream_reshuffles():
    rng, x = np.random.default_rng(0), np.arange(5000.0)
    sides = opened(lambda: np.split(rng.permutation(x), 10)).split(0.2, 0)
    train, held = [np.concatenate(dealt(side)) for side in sides]
    np.testing.assert_array_equal(np.sort(np.concatenate([train, held])), x)
    assert len(held) == pytest.approx(1000, abs=100)


def test_streams_give_the_weighted_mean_loss(backend, mapped):
    flow, arrays = (
        perturbed(small_flow(2)),
        (table(3000), table(3000, 1), np.arange(3000)),
    )
    expected = -np.average(host(flow.log_prob(*arrays[:2])), weights=arrays[2])
    x, context, weights = maps = tuple(map(mapped, arrays))
    batches = [tuple(map(backend.asarray, batch)) for batch in pieces(*arrays)]
    still = {"learning_rate": lambda step: 0.0, "epochs": 1}
    for _, history in [
        fit(flow, x, context=context, weights=weights, validation=maps, **still),
        fit(flow, batches, validation=lambda: pieces(*arrays), **still),
    ]:
        assert history.train + history.validation == pytest.approx([expected] * 2, 1e-5)


def test_data_can_stay_in_its_framework_as_it_does_on_a_gpu(backend, monkeypatch):
    for module in ("batches", "rows"):
        monkeypatch.setattr(f"arrayflows.training.{module}.workplace", lambda *at: at)
    flow, x, weights = perturbed(small_flow()), table(600), np.arange(600)
    expected = -np.average(host(flow.log_prob(x)), weights=weights)
    still = {"learning_rate": lambda step: 0.0, "epochs": 1, "validation": 0}
    _, history = fit(flow, backend.asarray(x), weights=weights, **still)
    assert history.train[0] == pytest.approx(expected, 1e-5)


def test_a_simulator_may_give_new_rows_each_time_in_one_buffer():
    rng, buffer = np.random.default_rng(0), np.empty(100, np.float32)

    def simulate():
        for index in range(20):
            buffer[:] = rng.normal(3 + index % 2, 0.01, size=100)
            yield buffer

    normal, _ = fit(af.Normal(), simulate, epochs=60, learning_rate=0.1, validation=0)
    assert (normal.loc, normal.scale) == pytest.approx((3.5, 0.5), abs=0.02)
    assert fit(af.Normal(), simulate, epochs=5, learning_rate=0.003)[1].best_epoch == 5


@pytest.mark.parametrize("kind", ["map", "iterable"])
def test_memory_does_not_grow_with_the_data(mapped, kind):
    def peak(rows):
        x = mapped(table(rows))
        tracemalloc.start()
        source = x if kind == "map" else lambda: pieces(x)
        fit(af.Normal((2,), (2,)), source, epochs=1, batch_size=1024)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10_000)  # compiles
    # Python now and then regrows a table of its own, but not twice running.
    large = min(peak(150_000), peak(150_000))
    assert large < peak(50_000) + 100_000  # not even a byte for each added row


def test_bad_rows_are_found_wherever_they_lie(mapped):
    x = table(5000)
    x[4321, 1] = np.nan
    for source in (mapped(x), lambda: pieces(x)):
        with pytest.raises(ValueError, match="row 4321, column 1"):
            fit(small_flow(), source)


def test_iterables_that_cannot_work_are_explained():
    x = table(900)
    once = pieces(x)
    with pytest.raises(TypeError, match=r"generator.*only once.*Pass a function"):
        fit(small_flow(), once)
    with pytest.raises(ValueError, match="must start afresh"):
        fit(small_flow(), lambda: once)
    with pytest.raises(TypeError, match="belong in each batch"):
        fit(small_flow(), [x, x], weights=np.ones(1800))
    with pytest.raises(ValueError, match="row 900 differs from the first"):
        fit(small_flow(), [x, (x, None, np.ones(900))])
