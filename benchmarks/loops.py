"""Time a training step in the user's own torch or JAX loop, against the peers."""

from argparse import Namespace
from functools import partial
from typing import Any

import arrayflows as af

from . import contenders, report
from .cases import Case
from .contenders import PEERS, arrayflows
from .flows import PAUSE_SECONDS, _print
from .timing import Job, interleave

LEGEND = """\
Spline couplings, as features/hidden/layers, in float32. Every contender of a framework
runs the same loop: the mean of `log_prob`, its gradient, clipping and Adam. A ratio
above 1 means that arrayflows is faster than the peer named.
"""


def in_torch(case: Case) -> Job:
    """The peers' eager loop, on the flow as an `nn.Module`."""
    from .contenders import torch_peer

    module = af.interop.torch.as_module(arrayflows._flow(case, "torch"))
    return torch_peer.job(case, module, module, module.sample)


def in_jax(case: Case) -> Job:
    """The peers' jitted loop, on the flow as a pytree."""
    from .contenders import jax_peer

    def sample(flow: Any, key: Any, rows: int) -> Any:
        return flow.sample(rows, rng=key)

    flow = arrayflows._flow(case, "jax")
    return jax_peer.job(case, flow, type(flow).log_prob, sample)


LOOPS = {"torch": in_torch, "jax": in_jax}


def run(options: Namespace) -> None:
    """Print each shape's rows as soon as it has been measured."""
    print(LEGEND)
    report.heading(
        *("Flow", "Work", "Rows", "Contender", "Parameters", "Time (ms)", "Spread"),
        *("First call (s)", "Against its framework's peers", "Against all peers"),
    )
    for shape in options.shapes:
        case = Case(shape, "step", options.rows, options.device)
        builders = {
            name: partial(LOOPS.get(name, partial(contenders.build, name)), case)
            for name in options.only or [*LOOPS, *PEERS]
        }
        _print(case, interleave(builders, options.rounds, PAUSE_SECONDS[case.device]))
