"""Nothing leaks to the default device, shown on devices that need no GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import arrayflows as af
from arrayflows.backend.transfer import resolve_device


@pytest.mark.parametrize("kind", ["NSF", "RealNVP", "MAF"])
def test_torch_on_the_meta_device(kind):
    """A meta tensor has no values, so this also shows that none is read."""
    torch = pytest.importorskip("torch")
    flow = getattr(af, kind)(3, 2, layers=2, linear=True).to("torch", device="meta")
    x, context = torch.empty(8, 3, device="meta"), np.ones(2)
    _, gradients = af.value_and_grad(lambda f: f.log_prob(x, context).sum())(flow)
    results = flow.log_prob(x, context), *flow.sample_and_log_prob(4, context, rng=0)
    assert all(result.is_meta for result in (*results, *gradients.values()))


ON_THE_SECOND_CPU = """
import jax, numpy as np, arrayflows as af
x = np.random.default_rng(0).normal(size=(12, 2))
af.save(af.RealNVP(2, layers=1, hidden=(4,)), "flow")
flow = af.load("flow", backend="jax", device="cpu:1")
fitted, _ = af.fit(flow, x, epochs=1, validation=0, progress=False)
results = [flow.log_prob(x), flow.sample(3, rng=0), *af.parameters(fitted).values()]
assert {result.device for result in results} == {jax.devices()[1]}
try:
    flow.log_prob(jax.device_put(x, jax.devices()[0]))
except TypeError as error:
    print(error)
"""


def test_jax_on_a_second_cpu(tmp_path):
    pytest.importorskip("jax")
    settings = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_THE_SECOND_CPU]
    output = subprocess.check_output(command, cwd=tmp_path, env=settings, text=True)
    assert "jax on cpu:1, but the input is in jax on cpu" in output


def test_an_absent_device_lists_those_present(backend):
    with pytest.raises(ValueError, match=r"no device 'cuda:99'; its devices are .*cpu"):
        af.NSF(2, device="cuda:99")


def test_cuda_means_the_current_gpu():
    backend = SimpleNamespace(devices=lambda: ["cpu", "cuda:1", "cuda:0"])
    names = [resolve_device(backend, name) for name in ("cuda", "cuda:0", "cpu:0")]
    assert names == ["cuda:1", "cuda:0", "cpu"]


def test_torch_sees_every_way_to_turn_tf32_on():
    torch = pytest.importorskip("torch")
    from arrayflows_torch.backend import _may_use_tf32

    matmul = torch.backends.cuda.matmul
    for turn_on in (
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: setattr(matmul, "allow_tf32", True),
        lambda: torch.set_float32_matmul_precision("high"),
    ):
        assert not _may_use_tf32()
        try:
            turn_on()
            assert _may_use_tf32()
        finally:
            torch.set_float32_matmul_precision("highest")
            torch.backends.fp32_precision = matmul.fp32_precision = "none"
            torch.backends.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize("flag", ["enabled", "deterministic", "allow_tf32"])
def test_a_torch_graph_is_not_reused_once_cudnn_is_set_otherwise(need, flag):
    torch, _ = need("torch"), need("cuda.bindings.driver")
    from arrayflows_torch.cuda import TorchGraphs

    def key(value):
        with torch.backends.cudnn.flags(**{flag: value}):
            return TorchGraphs.key(None, (), ())

    assert key(True) == key(True) != key(False)
