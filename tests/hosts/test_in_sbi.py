"""Neural posterior estimation in sbi."""

import math
import pickle

import pytest
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform
from torch import nn
from torch.testing import assert_close

import arrayflows as af
from arrayflows.interop.sbi import builder

PRIOR = BoxUniform(-torch.ones(2), torch.ones(2))


def offset(theta):
    first, second = theta.unbind(-1)
    return torch.stack([-(first + second).abs(), second - first], -1) / math.sqrt(2)


def two_moons(theta):
    angle = math.pi * (torch.rand(len(theta)) - 0.5)
    radius = 0.1 + 0.01 * torch.randn(len(theta))
    moon = torch.stack([radius * angle.cos() + 0.25, radius * angle.sin()], -1)
    return moon + offset(theta)


@pytest.mark.filterwarnings("ignore:Maximum number of epochs")
def test_npe_finds_both_moons(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # sbi writes logs
    torch.manual_seed(0)
    theta, observed = PRIOR.sample((4000,)), torch.zeros(2)
    npe = NPE(PRIOR, builder(layers=4, hidden=(32, 32)), show_progress_bars=False)
    npe.append_simulations(theta, two_moons(theta))
    npe.train(training_batch_size=200, learning_rate=5e-3, max_num_epochs=40)
    posterior = pickle.loads(pickle.dumps(npe.build_posterior())).set_default_x(
        observed
    )
    draws = posterior.sample((2000,), show_progress_bars=False)

    # Each true draw explains the observation by a point 0.1 ± 0.01 from a centre.
    radius = (observed - offset(draws) - torch.tensor([0.25, 0.0])).norm(dim=1)
    assert ((radius - 0.1).abs() < 0.04).float().mean() > 0.8
    assert (draws.sum(1) > 0).float().mean().item() == pytest.approx(0.5, abs=0.15)
    assert posterior.log_prob(draws).mean() > 2  # the prior has −1.4

    # A second round uses the atomic loss, which scores many inputs at once.
    npe.append_simulations(draws[:200], two_moons(draws[:200]), proposal=posterior)
    npe.train(max_num_epochs=1, discard_prior_samples=True)
    assert math.isfinite(npe.summary["validation_loss"][-1])


def test_shapes_and_one_embedding_for_each_condition():
    embedding, seen = nn.Sequential(nn.Flatten(), nn.Linear(6, 4)), []
    inputs, conditions = 50 + 5 * torch.randn(99, 2), torch.randn(99, 2, 3)
    build = builder(af.MAF, embedding_net=embedding, layers=1, hidden=(8,))
    estimator = build(inputs, conditions)
    embedding.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))

    draws, density = estimator.sample_and_log_prob((7,), conditions[:3])
    assert draws.shape == (7, 3, 2)
    # A new flow is the identity, so only the standardisation is left.
    normal = torch.distributions.Normal(inputs.mean(0), inputs.std(0))
    assert_close(density, normal.log_prob(draws).sum(-1))
    assert_close(estimator.log_prob(draws, conditions[:3]), density)
    assert_close(estimator.loss(draws[0], conditions[:3]), -density[0])
    assert seen == [3, 3, 3]
    assert estimator.log_prob(draws, conditions[:1]).shape == (7, 3)
    assert embedding.training
    assert {*embedding.parameters()} <= {*estimator.parameters()}


def test_a_flow_is_not_an_architecture():
    with pytest.raises(TypeError, match="architecture must make a flow from its sizes"):
        builder(af.NSF(2))
