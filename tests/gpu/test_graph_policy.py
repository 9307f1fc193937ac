"""When graphs are captured, reused and dropped, with a device made of NumPy."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import arrayflows as af
from arrayflows.autodiff.replay import record_on_tape
from arrayflows.fusion.cuda import graphs as policy


class HostGraphs(policy.Graphs):
    """Like a real graph, its launch reads and writes the arrays that it captured."""

    captures = launches = size = 0
    refuses = False

    def key(self, fixed, inputs):
        return *[x.ctypes.data for x in fixed], *[x.shape for x in (*fixed, *inputs)]

    def record(self, function, arrays):
        return record_on_tape(af.get_backend("numpy").node, function, arrays)

    def is_capturing(self):
        return False

    def pooled(self):
        return nullcontext()

    def capture(self, work):
        self.captures += 1
        if self.refuses:
            raise RuntimeError("not while capturing")
        outputs = work()
        self.size += 100

        def launch():
            self.launches += 1
            self.copy(outputs, work())

        return launch, outputs

    def pool_bytes(self):
        return self.size

    def renew_pool(self):
        self.size = 0

    def empty_like(self, x):
        return np.zeros_like(x)

    def copy(self, targets, sources):
        for target, source in zip(targets, sources, strict=True):
            target[...] = source

    def in_order(self, work):
        return work()


def scale(fixed, x, absent):
    return (x * fixed[0],)


def branch(fixed, x, absent):
    return (x * fixed[0] if x.sum() >= 0 else x,)


def exercise(graphs, weight, shape=(2, 3), program=scale):
    """Check every result only after the last call, which must not overwrite them."""
    inputs = [np.full(shape, float(i)) for i in range(policy.PATIENCE + 3)]
    results = [graphs.run(program, (weight,), (x, None)) for x in inputs]
    for x, (result,) in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result, x * weight)


def test_a_graph_serves_new_inputs_and_changed_weights():
    graphs, weight, other = HostGraphs(), np.arange(3.0), np.ones(3)
    exercise(graphs, weight)
    assert (graphs.captures, graphs.launches) == (1, 3)
    weight += 1
    exercise(graphs, weight)
    assert graphs.captures == 1
    exercise(graphs, other)
    assert graphs.captures == 2


@pytest.mark.parametrize(
    "options",
    [{"program": branch}, {"shape": (policy.MAX_BATCH_ENTRIES, 3)}, {"shape": (0, 3)}],
)
def test_what_is_never_captured(options):
    exercise(graphs := HostGraphs(), np.ones(3), **options)
    assert not graphs.captures


def test_graphs_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("ARRAYFLOWS_CUDA_GRAPHS", "0")
    exercise(graphs := HostGraphs(), np.ones(3))
    assert not graphs.captures


def test_a_refused_capture_is_not_tried_again():
    graphs = HostGraphs()
    graphs.refuses = True
    exercise(graphs, np.ones(3))
    assert (graphs.captures, graphs.launches) == (1, 0)


def test_number_and_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(policy, "MAX_POOL_BYTES", 1000)
    graphs, weight = HostGraphs(), np.ones(3)
    for rows in range(1, 2 * policy.MAX_VERSIONS):
        exercise(graphs, weight, (rows, 3))
        graphs.run(scale, (weight,), (np.ones((rows, 1, 3)), None))
        alive = sum(bool(version.graph) for version in graphs.versions.values())
        assert 100 * alive <= graphs.size <= 1000
        assert len(graphs.versions) <= policy.MAX_VERSIONS


@pytest.fixture
def torch_graphs():
    """The same for tensors, with torch's own recorder, which sees no graph's launch."""
    torch = pytest.importorskip("torch")
    from torch.utils._python_dispatch import _disable_current_modes

    from arrayflows_torch.replay import record_dispatch

    class TensorGraphs(HostGraphs):
        record, empty_like = map(staticmethod, (record_dispatch, torch.empty_like))

        def key(self, fixed, inputs):
            layouts = [(x.shape, x.stride()) for x in (*fixed, *inputs)]
            return *[x.data_ptr() for x in fixed], *layouts

        def capture(self, work):
            launch, outputs = super().capture(work)
            return _disable_current_modes()(launch), outputs

    return TensorGraphs()


@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.parametrize("strides", [(1, 1), (0, 1), (7, 2), (1, 4)])
def test_inputs_that_overlap_or_have_gaps(torch_graphs, strides, refuses):
    """A graph's own inputs have other strides. (1, 1) is a sliding window."""
    import torch

    def transposed(fixed, x):
        return (2 * x.mT,)

    torch_graphs.refuses = refuses
    for i in range(policy.PATIENCE + 3):
        x = torch.arange(i, i + 30.0).as_strided((4, 3), strides)
        (result,) = torch_graphs.run(transposed, (), (x,))
        np.testing.assert_array_equal(result, 2 * x.numpy().T)
    assert torch_graphs.launches == (0 if refuses else 3)


def test_a_program_that_calls_another(torch_graphs):
    """As a user's layer does, when it calls a public method of one of its parts."""
    import torch

    def outer(fixed, x):
        return (torch_graphs.run(scale, fixed, (x + 1, None))[0] - 1,)

    call = partial(torch_graphs.run, outer, (torch.tensor(2.0),))
    for i in range(policy.PATIENCE + 3):
        (result,) = call((torch.full((2, 3), float(i)),))
        np.testing.assert_array_equal(result, np.full((2, 3), 2 * i + 1))
    assert (torch_graphs.captures, torch_graphs.launches) == (1, 3)
