"""Flows among torch's own distributions, which serve as the oracle."""

import copy

import numpy as np
import pytest
import torch
from hosted import affine_flow, partly_bounded, rows
from torch import distributions as D
from torch.testing import assert_close

import arrayflows as af
from arrayflows.interop.torch import as_distribution, as_module, as_transform


def test_shapes_and_densities_are_those_of_a_native_distribution():
    loc = torch.tensor([[0.0], [100.0]])
    ours = as_distribution(af.Normal(loc, 0.1)).expand((4, 2, 3))
    native = D.Normal(loc, 0.1).expand((4, 2, 3))
    x = ours.rsample((5,))
    assert x.shape == (5, 4, 2, 3)
    assert (x - loc).abs().max() < 1
    assert x.unique().numel() > 110  # and not copies of a few draws
    assert_close(ours.log_prob(x), native.log_prob(x))
    assert_close(ours.log_prob(x[0, 0, 0, 0]), native.log_prob(x[0, 0, 0, 0]))
    x, density = ours.rsample_and_log_prob()
    assert_close(density, native.log_prob(x), atol=1e-3, rtol=0)
    with pytest.raises(ValueError, match="expansion of"):
        ours.expand((2, 3))


def test_a_context_is_a_batch_and_has_gradients():
    module, context = as_module(affine_flow(2)), torch.ones(4, 2, requires_grad=True)
    q = as_distribution(module, context)
    assert (q.batch_shape, q.event_shape) == ((4,), (3,))
    assert not q.sample().requires_grad
    q.rsample((2,)).sum().backward()
    assert context.grad.all()
    assert all(p.grad is not None for p in module.parameters())
    with pytest.raises(ValueError, match="needs a context of width 2"):
        as_distribution(module)
    with pytest.raises(TypeError, match="a Distribution of arrayflows, not Exp"):
        as_distribution(af.Exp())


def test_a_mixture_does_not_claim_to_be_reparameterised():
    q = as_distribution(af.Mixture(af.Normal([0.0, 5.0], 1.0)))
    assert not q.has_rsample
    assert q.sample((3,)).shape == (3,)
    with pytest.raises(NotImplementedError, match="no unbiased gradient"):
        q.rsample()


def test_a_support_maps_to_and_from_the_real_line():
    assert as_distribution(af.LogNormal()).support.lower_bound == 0
    support = as_distribution(partly_bounded()).support
    onto, z = D.biject_to(support), 3 * torch.tensor(rows(9, 4)).double()
    x = onto(z)
    assert support.check(x).all()
    assert not support.check(torch.zeros(4))
    assert_close(onto.inv(x), z)
    slopes = torch.func.grad(lambda z: onto(z).sum())(z)
    assert_close(onto.log_abs_det_jacobian(z, x), slopes.log().sum(-1))


def test_a_transformed_distribution_equals_the_flow_in_one_pass(monkeypatch):
    flow, context = affine_flow(2), torch.tensor(rows(4, 2))
    transform = as_transform(as_module(flow.bijection), context)
    q = D.TransformedDistribution(D.Normal(torch.zeros(3), 1.0), transform)
    assert (q.batch_shape, q.event_shape) == ((4,), (3,))
    x = q.rsample((2,))
    assert_close(copy.deepcopy(q).log_prob(x), flow.log_prob(x, context))
    monkeypatch.setattr(af.Coupling, "push", None)
    assert_close(q.log_prob(x), flow.log_prob(x, context))


def test_a_log_determinant_is_never_stale():
    module = as_module(af.Scale(2.0))
    transform, x = as_transform(module), torch.ones(2)
    y = transform(x)
    with torch.no_grad():
        module.scale.mul_(2)
    assert transform.log_abs_det_jacobian(x, y)[0].item() == pytest.approx(np.log(4))
    transform = as_transform(af.Exp())
    y = transform(x)
    assert transform.log_abs_det_jacobian(x.mul_(3), y).tolist() == [3, 3]
