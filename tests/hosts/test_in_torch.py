"""A flow as a torch module, in a user's own loop."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from hosted import TINY, affine_flow, rows, spline_flow
from torch import nn
from torch.testing import assert_close

import arrayflows as af
from arrayflows.estimation.columns import Units
from arrayflows.interop.torch import as_module

X = torch.tensor(rows(6, 3))


def train(module, loss, steps):
    optimiser = torch.optim.Adam(module.parameters(), lr=0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def test_it_trains_jointly_with_an_embedding_network():
    torch.manual_seed(0)
    # Only an embedding that learns to average can reach the entropy of the noise.
    context = torch.randn(512, 6)
    x = context.sum(1, keepdim=True) + 0.5 * torch.randn(512, 2)
    flow = as_module(af.RealNVP(2, 1, **TINY))
    model = nn.ModuleDict({"embed": nn.Linear(6, 1), "flow": flow})

    def loss():
        return -model["flow"](x, model["embed"](context)).mean()

    train(model, loss, 250)
    entropy = np.log(2 * np.pi * np.e * 0.25)
    assert loss().item() == pytest.approx(entropy, abs=0.15)


def test_gradients_are_those_of_the_numpy_backend():
    flow = spline_flow()
    module = as_module(flow)
    module(X).sum().backward()
    _, expected = af.value_and_grad(lambda f: f.log_prob(X.numpy()).sum())(flow)
    actual = {name: p.grad.numpy() for name, p in module.named_parameters()}
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_training_changes_neither_the_original_nor_an_unwrapped_flow():
    flow = affine_flow(backend="torch")
    module, before = as_module(flow), flow.log_prob(X)
    early = module.unwrap()
    train(module, lambda: -module(X).mean(), 2)
    assert_close([flow.log_prob(X), early.log_prob(X)], [before, before])
    assert_close(module.unwrap().log_prob(X), module(X))
    with torch.inference_mode():
        assert module(X).mean() > before.mean()


def test_its_state_is_that_of_a_saved_file(tmp_path):
    flow, module = affine_flow(), as_module(af.RealNVP(3, **TINY))
    assert "base.loc.array" in dict(module.named_buffers())
    af.save(flow, tmp_path / "flow")
    module(X)
    module.load_state_dict(safetensors.torch.load_file(tmp_path / "flow"), assign=True)
    assert_close(module(X), flow.log_prob(X))


def test_it_follows_casts_and_moves():
    module = as_module(affine_flow())
    assert module(X).dtype == torch.float32
    assert module.double()(X).dtype == torch.float64
    assert module.float().sample(2).dtype == torch.float32
    assert module.to("meta")(X.to("meta")).is_meta


def test_a_cast_that_would_lose_a_column_is_refused():
    units = Units(af.Const([1.7e9]), af.Const([100.0]))
    module = as_module(units)
    with pytest.raises(ValueError, match="would lose its spread"):
        module.float()


def test_copies_are_equal_and_separate():
    module = as_module(affine_flow())
    module(X).sum().backward()
    before = module(X)
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_close(other(X), before)
        train(other, lambda other=other: -other(X).mean(), 1)
        assert other(X).mean() > before.mean()
    assert_close(module(X), before)


def test_torch_func_gives_the_gradient_of_each_row():
    module = as_module(spline_flow())
    weights = {name: p.detach() for name, p in module.named_parameters()}

    def log_prob(weights, row):
        return torch.func.functional_call(module, weights, (row,))

    each = torch.vmap(torch.func.grad(log_prob), (None, 0))(weights, X)
    module(X[2]).backward()
    for name, p in module.named_parameters():
        assert_close(each[name][2], p.grad, atol=1e-4, rtol=1e-4)


def test_a_native_conditioner_becomes_a_submodule():
    network = nn.Linear(1, 4)
    coupling = af.Coupling([1, 0, 0], af.Conditioner(network, af.Affine(), changed=2))
    module = as_module(coupling)
    assert {id(p) for p in module.parameters()} == {
        id(network.weight),
        id(network.bias),
    }
    other = copy.deepcopy(module).double()
    y, log_det = other(X.double())
    assert_close((y.float(), log_det.float()), coupling.forward_and_log_det(X))
    log_det.sum().backward()
    assert network.weight.grad is None
    assert other.conditioner.network.weight.grad.any()


def test_only_a_flow_can_be_wrapped():
    with pytest.raises(
        TypeError, match="flow must be a Module of arrayflows, not Linear"
    ):
        as_module(nn.Linear(1, 1))
