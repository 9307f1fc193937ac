"""Checkpoints and distributed fits, with real processes on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import worker
from small import fit, small_flow, table, weights_of

import arrayflows as af
from arrayflows.backend.group import Group

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def launch(job, backend, folder, *rest):
    environment = os.environ | {
        "ARRAYFLOWS_BACKEND": backend,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
    }
    command = [sys.executable, worker.__file__, job, backend, folder, *map(str, rest)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        return [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_same(result, expected):
    np.testing.assert_array_equal(weights_of(result[0]), weights_of(expected[0]))
    assert result[1] == expected[1]


@posix
def test_a_killed_fit_ends_where_an_unbroken_one_does(tmp_path):
    process = launch("killed", "numpy", tmp_path)
    assert (finish(process), process.returncode) == ([""], -signal.SIGKILL)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]
    assert 3 <= af.load(tmp_path / "checkpoint").history["steps"] <= 40
    resumed = worker.long_fit(2, pytest.fail, checkpoint=tmp_path / "checkpoint")
    assert_same(resumed, worker.long_fit())


def test_a_fit_resumes_within_an_epoch_and_a_finished_one_repeats(backend, tmp_path):
    saved, expected = {"checkpoint": tmp_path / "checkpoint"}, worker.long_fit()
    assert worker.long_fit(time_limit=1e-9, **saved)[1].steps == 1
    with pytest.warns(RuntimeWarning, match="interrupted"):
        worker.long_fit(20, lambda: signal.raise_signal(signal.SIGINT), **saved)
    assert_same(worker.long_fit(19, pytest.fail, **saved), expected)
    assert_same(worker.long_fit(89, pytest.fail, **saved), expected)


def test_a_checkpoint_from_another_fit_is_refused_and_kept(tmp_path):
    path, x = tmp_path / "checkpoint", table()
    fit(small_flow(), x, checkpoint=path)
    contents, nudged = path.read_bytes(), x.copy()
    nudged[117, 1] += 1e-3
    for flow, data, options, difference in [
        (small_flow(seed=1), x, {}, "flow"),
        (small_flow(activation="tanh"), x, {}, "flow"),
        (small_flow(), nudged, {}, "data"),
        (small_flow(), x[::-1], {}, "data"),
        (small_flow(), x, {"weights": np.arange(1, 201)}, "data"),
        (small_flow(), x, {"epochs": 3}, "settings"),
        (small_flow(), x, {"learning_rate": 0.1}, "settings"),
    ]:
        with pytest.raises(ValueError, match=f"different {difference}"):
            fit(flow, data, checkpoint=path, **options)
    assert path.read_bytes() == contents
    af.save(small_flow(), path)
    with pytest.raises(ValueError, match="holds a RealNVP, not a checkpoint"):
        fit(small_flow(), x, checkpoint=path)
    with pytest.raises(FileNotFoundError, match="directory"):
        fit(small_flow(), x, checkpoint=tmp_path / "absent" / "checkpoint")


def test_a_step_makes_one_exchange(monkeypatch):
    """After a process dies, a second exchange can meet another device's first."""
    exchanged = []

    class Counting(Group):
        def compile(self, program, shared):
            return program

        def sum(self, x):
            exchanged.append(x)
            return x

    numpy = af.get_backend("numpy")
    monkeypatch.setattr(type(numpy), "group", lambda self, device: Counting(self))
    flow, history = worker.step(distributed=True)
    assert len(exchanged) == history.steps == 3
    alone, expected = worker.step()
    np.testing.assert_allclose(weights_of(flow), weights_of(alone), atol=1e-12)
    np.testing.assert_allclose(history.train, expected.train, rtol=1e-12)


@posix
def test_two_processes(backend, tmp_path):
    """One launch serves for every check, as starting a framework is slow."""
    if type(backend).group is af.Backend.group:
        pytest.skip("this backend trains in one process")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pair = [launch("pair", backend.name, tmp_path, rank, port) for rank in (0, 1)]
    errors = finish(*pair)

    # The second process kills itself in the last fit, and the first must not hang.
    assert pair[1].returncode == -signal.SIGKILL, errors
    assert pair[0].returncode != 0
    assert "Error" in errors[0]

    def agreed(name):
        first, second = [dict(np.load(tmp_path / f"{name}{r}.npz")) for r in (0, 1)]
        np.testing.assert_equal(first, second)
        return first

    for name, options in [("step", {}), ("early", {"epochs": 500, "patience": 2})]:
        flow, history = worker.step(validation=worker.HELD, **options)
        result = agreed(name)
        np.testing.assert_allclose(result["weights"], weights_of(flow), atol=1e-9)
        np.testing.assert_allclose(result["train"], history.train, rtol=1e-9)
        np.testing.assert_allclose(result["validation"], history.validation, rtol=1e-9)
    assert agreed("early")["stopped"] == "patience"
    assert agreed("late")["stopped"] == "time_limit"
    assert agreed("interrupted")["stopped"] == "interrupted"
    np.testing.assert_equal(agreed("resumed"), agreed("unbroken"))
    assert "too few rows" in (tmp_path / "data0.txt").read_text()
    assert "failed in process 0" in (tmp_path / "data1.txt").read_text()
    for rank in (0, 1):
        assert "same flow" in (tmp_path / f"settings{rank}.txt").read_text()
