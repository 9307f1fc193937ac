"""Time whole short programs, each in a new interpreter, with import and compilation."""

import subprocess
import sys
import time
from argparse import Namespace

from . import report
from .contenders import BACKENDS

DATA = """
import numpy as np
x = np.random.default_rng(0).standard_normal((2048, 4), "f4")
x[:, 1] += x[:, 0] ** 2 / 2
"""
# For each library: importing it, building a flow, scoring 100 rows, and fitting.
OURS = (
    "import arrayflows as af",
    "flow = af.NSF(4, layers=5, hidden=(64, 64), backend={backend!r})",
    "float(flow.log_prob(x[:100])[0])",
    "af.fit(flow, x, epochs=40, batch_size=256, validation=0, progress=False)",
)
PROGRAMS = {
    **{name: [x.format(backend=name) for x in OURS] for name in BACKENDS["cpu"]},
    "zuko": [
        "import torch, zuko",
        """
flow = zuko.flows.NICE(
    4, transforms=5, hidden_features=(64, 64), shapes=[(8,), (8,), (7,)],
    univariate=zuko.transforms.MonotonicRQSTransform,
)""",
        "float(flow().log_prob(torch.tensor(x[:100])).detach()[0])",
        """
optimizer, rows = torch.optim.Adam(flow.parameters(), 1e-3), torch.tensor(x)
for epoch in range(40):
    for batch in rows[torch.randperm(len(rows))].split(256):
        optimizer.zero_grad()
        (-flow().log_prob(batch).mean()).backward()
        optimizer.step()""",
    ],
    "flowjax": [
        "import jax, flowjax.flows, flowjax.train",
        """
flow = flowjax.flows.coupling_flow(
    jax.random.key(0), base_dist=flowjax.distributions.StandardNormal((4,)),
    transformer=flowjax.bijections.RationalQuadraticSpline(knots=7, interval=5),
    flow_layers=5, nn_width=64, nn_depth=2,
)""",
        "float(flow.log_prob(x[:100])[0])",
        """
flowjax.train.fit_to_data(
    jax.random.key(0), flow, np.vstack([x, x[:256]]), val_prop=1 / 9, max_epochs=40,
    max_patience=40, batch_size=256, show_progress=False,
)""",
    ],
}
TASKS = {"Import": [0], "First `log_prob`": [0, 1, 2], "A fit of 320 steps": [0, 1, 3]}


def run(options: Namespace) -> None:
    """Print the best of some runs of each program, in seconds."""
    print("A spline coupling flow of 4/64/5. Each task includes the import.\n")
    report.heading("Contender", *(f"{task} (s)" for task in TASKS))
    for name in options.only or PROGRAMS:
        scripts = [
            "\n".join([DATA, *[PROGRAMS[name][part] for part in parts]])
            for parts in TASKS.values()
        ]
        times = [min(map(_seconds, [script] * options.rounds)) for script in scripts]
        report.row(name, *map(report.figure, times))


def _seconds(script: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True)
    return time.perf_counter() - start
