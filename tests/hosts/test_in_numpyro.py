"""A flow in NumPyro: as a prior, as a guide, and to reparameterise a funnel."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from hosted import (
    COVARIANCE,
    DESIGN,
    MEAN,
    OBSERVED,
    TINY,
    affine_flow,
    partly_bounded,
    rows,
)
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from numpyro.infer.reparam import ExplicitReparam

import arrayflows as af
from arrayflows.interop.numpyro import as_distribution, as_transform

KEY = jax.random.key(0)


def nuts(model):
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=3000, progress_bar=False)
    mcmc.run(KEY)
    return mcmc.get_samples()["z"], mcmc.get_extra_fields()["diverging"].sum()


def fitted_guide(model, flow, steps):
    def guide():
        numpyro.sample("z", as_distribution(numpyro.param("flow", flow)))

    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, steps))
    svi = SVI(model, guide, optimiser, Trace_ELBO(64))
    return svi.run(KEY, steps, progress_bar=False).params["flow"]


def test_nuts_with_a_flow_as_the_prior_agrees_with_importance_sampling():
    prior = af.Softplus()(affine_flow(activation="tanh", dtype="float64"))

    def model():
        z = numpyro.sample("z", as_distribution(prior))
        numpyro.sample("x", dist.Normal(z.sum(), 0.5), obs=4.0)

    z, _ = nuts(model)
    draws = prior.sample(50_000, rng=0)
    weights = np.exp(-2 * (draws.sum(1) - 4) ** 2)
    assert z.min() > 0
    np.testing.assert_allclose(z.mean(0), weights @ draws / weights.sum(), atol=0.08)


def test_a_guide_recovers_a_known_posterior_and_never_inverts(monkeypatch):
    def model():
        z = numpyro.sample("z", dist.Normal(jnp.zeros(2)).to_event(1))
        numpyro.sample("x", dist.Normal(DESIGN @ z).to_event(1), obs=OBSERVED)

    monkeypatch.setattr(af.Coupling, "pull", None)
    flow = fitted_guide(model, af.RealNVP(2, **TINY, backend="jax"), 1000)
    z = flow.to("numpy").sample(20_000, rng=0)
    np.testing.assert_allclose(z.mean(0), MEAN, atol=0.04)
    np.testing.assert_allclose(np.cov(z.T), COVARIANCE, atol=0.04)


def test_a_bijection_lets_nuts_into_the_neck_of_a_funnel():
    def funnel():
        anywhere = dist.ImproperUniform(dist.constraints.real_vector, (), (2,))
        v, x = numpyro.sample("z", anywhere)
        density = dist.Normal(0, 3).log_prob(v)
        numpyro.factor("funnel", density + dist.Normal(0, jnp.exp(v / 2)).log_prob(x))

    # This map takes a standard normal to the funnel exactly.
    widen = af.Coupling([True, False], lambda v: af.Scale(jnp.exp(v / 2)))
    transport = ExplicitReparam(as_transform(af.Chain([af.Scale([3, 1]), widen])).inv)
    z, divergences = nuts(numpyro.handlers.reparam(funnel, {"z": transport}))
    assert divergences == 0
    assert (z[:, 0].mean(), z[:, 0].std()) == pytest.approx((0, 3), abs=0.3)
    assert (z[:, 0] < -6).mean() == pytest.approx(0.0228, abs=0.012)


def test_both_adapters_are_pytrees_and_agree_under_plates():
    flow, context = affine_flow(2), rows(4, 2)
    base = dist.Normal(jnp.zeros(3, "float32")).to_event(1)
    transformed = dist.TransformedDistribution(
        base, as_transform(flow.bijection, context)
    )

    @jax.jit
    def draw(q):
        with numpyro.handlers.trace() as trace, numpyro.plate("repeats", 5, dim=-2):
            x = numpyro.sample("x", q, rng_key=KEY)
        site = trace["x"]
        return x, site["fn"].log_prob(x, site["intermediates"]), q.log_prob(x)

    for q in (as_distribution(flow, context), transformed):
        x, kept, inverted = draw(q)
        assert x.shape == (5, 4, 3)
        expected = flow.log_prob(np.asarray(x), context)
        np.testing.assert_allclose([kept, inverted], [expected] * 2, atol=1e-4)


def test_a_partly_bounded_support_maps_to_the_real_line():
    @jax.jit
    def there_and_back(q, z):
        onto = dist.biject_to(q.support)
        return q.support(onto(z)), onto.inv(onto(z)), q.support(jnp.zeros(4))

    z = rows(9, 4).astype(np.float64)
    inside, back, origin = there_and_back(as_distribution(partly_bounded()), z)
    assert inside.all()
    assert not origin
    np.testing.assert_allclose(back, z)
