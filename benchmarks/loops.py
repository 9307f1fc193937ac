"""Time the adapters: a flow in the user's own torch loop, or under their own jit."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

import arrayflows as af

from . import contenders, report
from .cases import Case
from .contenders import PEERS, arrayflows
from .flows import COLUMNS, PAUSE_SECONDS, print_rows
from .timing import Job, interleave

LEGEND = """\
Flows are features/hidden/layers, in float32. Every contender of a framework
runs the same loop: the mean of `log_prob`, its gradient, clipping and Adam. A ratio
above 1 means that arrayflows is faster than the peer named.
"""


def in_torch(case: Case) -> Job:
    """The peers' eager loop, on the flow as an `nn.Module`."""
    from .contenders import torch_peer

    module = af.interop.torch.as_module(arrayflows.perturbed(case, "torch"))
    scored = module.sample_and_log_prob
    return torch_peer.job(case, module, module, module.sample, scored)


def in_jax(case: Case) -> Job:
    """The peers' jitted loop, on the flow as a pytree."""
    from .contenders import jax_peer

    return jax_peer.job(
        case,
        arrayflows.perturbed(case, "jax"),
        lambda flow, x, c: flow.log_prob(x, c),
        lambda flow, key, n, c: flow.sample(n, c, rng=key),
        lambda flow, key, n, c: flow.sample_and_log_prob(n, c, rng=key),
    )


LOOPS = {"torch": in_torch, "jax": in_jax}


def run(options: Namespace) -> None:
    """Print each shape's rows as soon as it has been measured."""
    print(LEGEND)
    report.heading(*COLUMNS)
    for shape in options.shapes:
        for work in options.work:
            case = Case(
                replace(shape, flow=options.flow), work, options.rows, options.device
            )
            builders = {
                name: partial(LOOPS.get(name, partial(contenders.build, name)), case)
                for name in options.only or [*LOOPS, *PEERS]
                if contenders.suits(name, case.shape)
            }
            pause = PAUSE_SECONDS[case.device]
            print_rows(case, interleave(builders, options.rounds, pause))
