"""A wrapped flow under torch.compile, torch.export and DistributedDataParallel."""

import subprocess
import sys

import pytest
import torch
from hosted import EXPORTABLE, exportable, rows, spline_flow
from torch import distributed
from torch.testing import assert_close

from arrayflows.interop.torch import as_module, export


def gradients(module, call, x):
    module.zero_grad()
    call(x).mean().backward()
    return [p.grad for p in module.parameters()]


def test_it_compiles_to_one_graph_for_all_weights():
    module, x = as_module(spline_flow()), torch.tensor(rows(6, 3))
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    compiled(x)
    torch.nn.init.ones_(next(module.parameters()))
    with torch.compiler.set_stance("fail_on_recompile"):
        actual = gradients(module, compiled, x)
    assert_close(actual, gradients(module, module, x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", EXPORTABLE)
def test_an_exported_program_takes_any_number_of_rows(name):
    flow, inputs = exportable(name)
    program = export(flow, *inputs(1)).module()
    for count in (1, 2, 3, 100):
        given = [torch.tensor(x) for x in inputs(count)]
        assert_close(program(*given), flow.log_prob(*given), atol=1e-4, rtol=1e-5)


def test_a_saved_program_needs_no_arrayflows(tmp_path):
    flow = spline_flow()
    torch.export.save(export(flow, rows(1, 3)), tmp_path / "flow.pt2")
    script = (
        "import sys, torch; sys.modules['arrayflows'] = None;"
        "print(torch.export.load('flow.pt2').module()(torch.ones(7, 3))[0].item())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(output) == pytest.approx(flow.log_prob([1, 1, 1]), abs=1e-4)


def shard_gradients(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    module = as_module(spline_flow())
    parallel = torch.nn.parallel.DistributedDataParallel(module)
    for _ in range(2):  # a second step fails if some parameter went unused
        averaged = gradients(module, parallel, torch.tensor(rows(8, 3))[rank::2])
    torch.save(averaged, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_average_their_gradients(tmp_path):
    torch.multiprocessing.spawn(shard_gradients, (tmp_path,), nprocs=2)
    module = as_module(spline_flow())
    expected = gradients(module, module, torch.tensor(rows(8, 3)))
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
