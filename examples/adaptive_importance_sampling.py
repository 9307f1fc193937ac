"""Find an evidence by importance sampling from a flow that is refitted as it goes.

Each round draws from the flow, weights the draws, and refits from the last weights.
The target needs no gradient, and a separate mode is kept, where a variational fit
would tend to drop it. Every refit has the same shapes, so only the first compiles.
"""

import numpy as np
from scipy.stats import multivariate_normal

import arrayflows as af

TRUTH, DRAWS = 3.0, 4000
LEFT = multivariate_normal([-3, -2], [[0.3, 0.2], [0.2, 0.3]])
RIGHT = multivariate_normal([3, 2], [[0.5, -0.3], [-0.3, 0.3]])


def log_density(x):
    """Two distant modes, with a quarter and three quarters of the mass e³."""
    modes = np.log(0.25) + LEFT.logpdf(x), np.log(0.75) + RIGHT.logpdf(x)
    return TRUTH + np.logaddexp(*modes)


inner = af.NSF(2, layers=3, hidden=(32, 32))
flow = af.Transformed(inner, af.Scale(af.Const(3.0)))  # start wider than the target

# A power below 1 evens out the weights while the flow is still far from the target.
for stage, power in enumerate([0.3, 0.6, 1.0, 1.0, 1.0]):
    x, log_q = flow.sample_and_log_prob(DRAWS, rng=stage)
    log_weights = log_density(x) - log_q
    weights = np.exp(log_weights - log_weights.max())
    effective = weights.sum() ** 2 / (weights @ weights)
    print(f"Round {stage}: {effective:4.0f} of {DRAWS} draws are effective")
    flow, _ = af.fit(
        flow, x, weights=weights**power, epochs=10, validation=0, progress=False
    )

evidence = af.estimate_evidence(flow, log_density, seed=100)
print(f"Log evidence {evidence.log_evidence:.3f} ± {evidence.log_evidence_error:.3f}")
print(f"True value   {TRUTH:.3f}")
