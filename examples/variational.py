"""Fit a flow to Neal's funnel from its log-density alone, and recover its integral.

The funnel is v ~ N(0, 3²) and xᵢ ~ N(0, eᵛ). Written with `af.namespace`, it runs on
every backend: `python examples/variational.py torch`.
"""

import math
import sys

import arrayflows as af

FEATURES = 5
TRUTH = FEATURES / 2 * math.log(2 * math.pi) + math.log(3)


def funnel(points):
    xp, v, x = af.namespace(points), points[:, 0], points[:, 1:]
    return -(v**2) / 18 - xp.sum(x**2 * xp.exp(-v)[:, None] + v[:, None], axis=1) / 2


backend = sys.argv[1] if len(sys.argv) > 1 else "numpy"
flow = af.RealNVP(FEATURES, hidden=(32, 32), backend=backend)
flow, history = af.fit_variational(flow, funnel)

estimate, error = history.log_evidence, history.log_evidence_error
print(f"True log evidence  {TRUTH:.3f}")
print(f"Estimate           {estimate:.3f} ± {error:.3f}")
print(f"ELBO               {history.elbo:.3f}")
print(f"Effective draws    {history.effective_sample_size:.0f} of {history.draws}")
