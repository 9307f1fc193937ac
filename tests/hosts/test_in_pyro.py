"""Flows in Pyro's guides and models."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hosted import COVARIANCE, DESIGN, MEAN, OBSERVED, TINY, affine_flow
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from torch.testing import assert_close

import arrayflows as af
from arrayflows.interop.pyro import as_distribution, as_module, as_transform


@pytest.fixture(autouse=True)
def fresh_pyro():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)


def model():
    z = pyro.sample("z", dist.Normal(torch.zeros(2), 1.0).to_event(1))
    likelihood = dist.Normal(z @ torch.tensor(DESIGN.T).float(), 1.0).to_event(1)
    pyro.sample("x", likelihood, obs=torch.tensor(OBSERVED).float())


def test_svi_recovers_a_known_posterior_and_never_inverts(monkeypatch):
    module = as_module(af.RealNVP(2, **TINY))
    monkeypatch.setattr(af.Coupling, "pull", None)

    def guide():
        pyro.sample("z", as_distribution(pyro.module("flow", module)))

    elbo = Trace_ELBO(128, max_plate_nesting=0, vectorize_particles=True)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.03, "lrd": 0.993}), elbo)
    for _ in range(400):
        svi.step()
    z = module.unwrap().sample(20_000, rng=0).numpy()
    np.testing.assert_allclose(z.mean(0), MEAN, atol=0.04)
    np.testing.assert_allclose(np.cov(z.T), COVARIANCE, atol=0.04)


def test_the_score_of_a_draw_has_the_gradient_of_inverting_it():
    module = as_module(affine_flow())
    q = as_distribution(module).expand([5])
    x, weights = q.rsample(), list(module.parameters())
    options = {"retain_graph": True, "materialize_grads": True}
    kept = torch.autograd.grad(q.log_prob(x).sum(), weights, **options)
    inverted = torch.autograd.grad(q.log_prob(x.clone()).sum(), weights, **options)
    assert_close(kept, inverted, atol=1e-4, rtol=1e-4)


def test_a_changed_draw_is_scored_afresh():
    flow = affine_flow()
    q = as_distribution(flow)
    x = q.rsample().add_(1)
    assert_close(q.log_prob(x), flow.log_prob(x))


def test_plates_masks_and_transforms():
    flow, context = affine_flow(2), torch.randn(4, 2)
    kept = torch.tensor([True, False, True, True])
    transform = as_transform(flow.bijection, context, cache_size=1)
    base = dist.Normal(torch.zeros(3), 1.0).to_event(1)

    def model():
        with pyro.plate("rows", 4), pyro.plate("repeats", 5):
            pyro.sample("a", as_distribution(flow, context).mask(kept))
            pyro.sample("b", dist.TransformedDistribution(base, [transform]).mask(kept))

    trace = pyro.poutine.trace(model).get_trace()
    trace.compute_log_prob()
    for site in (trace.nodes["a"], trace.nodes["b"]):
        assert site["value"].shape == (5, 4, 3)
        assert_close(site["log_prob"], flow.log_prob(site["value"], context) * kept)


def test_nuts_keeps_to_the_support_of_a_prior():
    prior = as_distribution(af.Exp()(af.Normal(0.0, 1.0)))
    mcmc = MCMC(NUTS(lambda: pyro.sample("x", prior)), 300, 50, disable_progbar=True)
    mcmc.run()
    logs = mcmc.get_samples()["x"].log()
    assert (logs.mean().item(), logs.std().item()) == pytest.approx((0, 1), abs=0.25)
