"""Infer the parameters of a simulator from one observation, without a likelihood.

A damped oscillation is seen at 24 noisy times. A flow learns p(parameters | signal)
from simulations, and then gives the posterior of any signal at once. Needs matplotlib.
"""

import numpy as np

import arrayflows as af

rng = np.random.default_rng(0)
names, times = ["frequency", "damping", "phase"], np.linspace(0, 3, 24)
low, high = np.array([1.0, 0.0, 0.0]), np.array([4.0, 1.0, 2 * np.pi])


def simulate(theta: np.ndarray) -> np.ndarray:
    """From `(rows, 3)` parameters to `(rows, 24)` signals."""
    frequency, damping, phase = theta.T[:, :, None]
    clean = np.exp(-damping * times) * np.cos(frequency * times + phase)
    return rng.normal(clean, 0.2)


theta = rng.uniform(low, high, size=(5000, 3))
posterior = af.estimate_density(
    theta,
    context=simulate(theta),
    bounds={0: (1, 4), 1: (0, 1)},
    periodic={2: (0, 2 * np.pi)},
    epochs=60,
)

truth = np.array([2.5, 0.4, 2.0])
draws = posterior.sample(10_000, context=simulate(truth[None])[0], rng=0)
for name, value, column in zip(names, truth, draws.T, strict=True):
    lower, upper = np.quantile(column, [0.05, 0.95])
    print(f"{name:9}  true {value:.2f}  90% interval {lower:.2f} to {upper:.2f}")

axes = af.plot.corner(draws, names=names)
axes[0, 0].figure.savefig("posterior.png", dpi=125)
print("Saved posterior.png")
