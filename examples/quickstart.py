"""Fit a flow to a real table, score it beside a Gaussian, and draw its samples.

The table is the Wisconsin breast cancer data that scikit-learn ships: measurements
of cell nuclei in 569 tissue images. Needs scikit-learn and matplotlib.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer

import arrayflows as af

names = ["mean radius", "mean area", "mean concavity", "area error"]
cancer = load_breast_cancer()
table = cancer.data[:, [list(cancer.feature_names).index(name) for name in names]]
test, train = np.split(np.random.default_rng(0).permutation(table), [114])

flow = af.estimate_density(train)

gaussian = multivariate_normal(train.mean(axis=0), np.cov(train.T), seed=0)
print("Held-out log-likelihood, in nats a row (higher is better):")
print(f"  flow      {flow.log_prob(test).mean():7.2f}")
print(f"  Gaussian  {gaussian.logpdf(test).mean():7.2f}")

panels = {
    "Data": table,
    "Flow samples": flow.sample(len(table), rng=0),
    "Gaussian samples": gaussian.rvs(len(table)),
}
figure, axes = plt.subplots(
    3, 3, figsize=(9, 8), sharex=True, sharey="row", layout="constrained"
)
for column, (title, points) in zip(axes.T, panels.items(), strict=True):
    column[0].set_title(title)
    column[-1].set_xlabel(names[0])
    for index, axis in enumerate(column, 1):
        axis.scatter(points[:, 0], points[:, index], s=6, alpha=0.5, linewidths=0)
        axes[index - 1, 0].set_ylabel(names[index])
figure.savefig("quickstart.png", dpi=110)
print("Saved quickstart.png")
