"""Fit a flow to a real table, score it beside a Gaussian, and draw its samples.

The table is the Wisconsin breast cancer data that scikit-learn ships: measurements
of cell nuclei in 569 tissue images. Needs scikit-learn and matplotlib.
"""

import numpy as np
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer

import arrayflows as af

names = ["mean radius", "mean area", "mean concavity", "area error"]
cancer = load_breast_cancer()
table = cancer.data[:, [list(cancer.feature_names).index(name) for name in names]]
test, train = np.split(np.random.default_rng(0).permutation(table), [114])

flow = af.estimate_density(train)

gaussian = multivariate_normal(train.mean(axis=0), np.cov(train.T))
print("Held-out log-likelihood, in nats a row (higher is better):")
print(f"  flow      {flow.log_prob(test).mean():7.2f}")
print(f"  Gaussian  {gaussian.logpdf(test).mean():7.2f}")

axes = af.plot.corner(table, flow, names=names)
axes[0, 0].figure.savefig("quickstart.png", dpi=125)
print("Saved quickstart.png")
