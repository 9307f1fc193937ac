"""Time building, converting, saving and loading a spline flow."""

import copy
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from . import frameworks, report
from .cases import Shape
from .contenders import BACKENDS, framework_of
from .timing import Job, interleave

SHAPES = Shape(8, 64, 5), Shape(200, 512, 10)
Chores = dict[str, Callable[[], object]]


def _ours(backend: str, shape: Shape, path: Path) -> Chores:
    import arrayflows as af

    from .contenders.arrayflows import build

    flow = build(shape, backend)
    return {
        "build": lambda: af.parameters(build(shape, backend)),
        "to float64": lambda: af.parameters(flow.to(dtype="float64")),
        "save": lambda: af.save(flow, path),
        "load": lambda: af.parameters(af.load(path, backend=backend)),
    }


def _zuko(shape: Shape, path: Path) -> Chores:
    import torch

    from .contenders.zuko import build

    flow = build(shape)
    return {
        "build": lambda: build(shape),
        "to float64": lambda: copy.deepcopy(flow).double(),
        "save": lambda: torch.save(flow.state_dict(), path),
        "load": lambda: build(shape).load_state_dict(torch.load(path)),
    }


def _flowjax(shape: Shape, path: Path) -> Chores:
    import equinox
    import jax

    from .contenders.flowjax import build

    def widened(x: object) -> object:
        return x.astype("float64") if equinox.is_inexact_array(x) else x

    with jax.enable_x64(False):
        flow = build(shape)
    narrow = jax.enable_x64(False)(build)
    return {
        "build": lambda: narrow(shape),
        "to float64": lambda: jax.tree.map(widened, flow),
        "save": lambda: equinox.tree_serialise_leaves(path, flow),
        "load": lambda: equinox.tree_deserialise_leaves(path, narrow(shape)),
    }


def run(options: Namespace) -> None:
    """Print milliseconds. A peer loads weights into a flow that it must first build."""
    names = options.only or [*BACKENDS["cpu"], "zuko", "flowjax"]
    if "jax" in map(framework_of, names):
        import jax

        jax.config.update("jax_enable_x64", True)
    makers = {"zuko": _zuko, "flowjax": _flowjax}
    report.heading("Flow", "Chore", *(f"{name} (ms)" for name in names))
    for shape in SHAPES:
        with TemporaryDirectory() as folder:
            chores = {
                name: makers.get(name, partial(_ours, name))(shape, Path(folder, name))
                for name in names
            }
            for chore in chores[names[0]]:
                builders = {x: partial(_job, x, chores[x][chore]) for x in names}
                timings = interleave(builders, options.rounds, pause=0.03).values()
                cells = [t.failure or report.figure(1000 * t.best) for t in timings]
                report.row(shape, chore, *cells)


def _job(name: str, call: Callable[[], object]) -> Job:
    return Job(call, partial(frameworks.wait, framework_of(name), "cpu"), parameters=0)
