"""Benchmark arrayflows, and print the hardware, versions and a Markdown table."""

import argparse
import sys
from pathlib import Path

from . import (
    breadth,
    chores,
    flows,
    frameworks,
    images,
    loops,
    memory,
    parts,
    patches,
    posteriors,
    report,
    starts,
    synthetic,
    tables,
    variational,
)
from .cases import FLOWS, WORK, Shape
from .contenders import BACKENDS, PEERS

SUITES = {
    "flows": flows,
    "breadth": breadth,
    "starts": starts,
    "chores": chores,
    "loops": loops,
    "parts": parts,
    "memory": memory,
    "tables": tables,
    "synthetic": synthetic,
    "patches": patches,
    "posteriors": posteriors,
    "images": images,
    "variational": variational,
}


def positive(text: str) -> int:
    """Parse a whole number above zero."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive number, got {text}")
    return int(text)


def parse(arguments: list[str]) -> argparse.Namespace:
    """Read the command line, on which the suite's name is optional."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="suite", title="suites (default: flows)")
    suites = {
        name: commands.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        for name, suite in SUITES.items()
    }
    small, large = Shape(8, 64, 5), Shape(42, 128, 10)
    sizes = "features/hidden/layers, such as 8/64/5"

    add = suites["flows"].add_argument
    add("--device", choices=list(BACKENDS), default="cpu")
    add("--shapes", nargs="+", type=Shape.parse, default=[small, large], help=sizes)
    add("--flow", choices=FLOWS, default=FLOWS[0], help="couplings unless it says")
    add("--bins", type=positive, default=8)
    add("--context", type=positive, default=0, help="its width")
    add("--dtype", choices=["float32", "float64"], default="float32")
    add("--work", nargs="+", choices=WORK, default=WORK[:3])
    add("--rows", nargs="+", type=positive, help="rows for log_prob and sample")
    add("--step-rows", nargs="+", type=positive, help="rows in a training batch")
    add("--steps", type=positive, help="steps in one call of fit (default: by size)")
    add("--only", nargs="+", choices=[*frameworks.NAMES, *PEERS])
    add("--rounds", type=positive, default=5, help="timed turns for each contender")

    add = suites["breadth"].add_argument
    add("--match", default="", help="only the cases whose names hold this text")
    add("--only", nargs="+", choices=[*BACKENDS["cpu"], *PEERS])
    add("--rounds", type=positive, default=2, help="timed turns for each contender")

    for name in ("starts", "chores"):
        add = suites[name].add_argument
        add("--only", nargs="+", choices=[*BACKENDS["cpu"], "zuko", "flowjax"])
        add("--rounds", type=positive, default=3, help="timed turns for each contender")

    add = suites["loops"].add_argument
    add("--flow", choices=FLOWS, default=FLOWS[0], help="couplings unless it says")
    add("--work", nargs="+", choices=WORK, default=["step"])
    add("--device", choices=list(BACKENDS), default="cpu")
    add("--shapes", nargs="+", type=Shape.parse, default=[small, large], help=sizes)
    add("--rows", type=positive, default=512, help="rows in a batch")
    add("--only", nargs="+", choices=[*loops.LOOPS, *PEERS])
    add("--rounds", type=positive, default=5, help="timed turns for each contender")

    add = suites["parts"].add_argument
    add("--entries", nargs="+", type=positive, default=[96, 1_000_000])
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=BACKENDS["cpu"])
    add("--rounds", type=positive, default=3, help="timed turns for each contender")

    add = suites["memory"].add_argument
    add("--shapes", nargs="+", type=Shape.parse, default=[small], help=sizes)
    add("--rows", type=positive, default=10_000_000)
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=BACKENDS["cpu"])

    add = suites["tables"].add_argument
    add("folder", type=Path, help="holds .npz files with the arrays train and test")
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=BACKENDS["cpu"])

    add = suites["synthetic"].add_argument
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=["numpy"])

    add = suites["patches"].add_argument
    add("file", type=Path, help="a .npz file with uint8 patches in train and test")
    add("--epochs", type=positive, help="in place of the rule's")
    add("--seconds", type=positive, help="a time limit")
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=["numpy"])

    add = suites["posteriors"].add_argument
    add("folder", type=Path, help="holds TASK.npz: observation and reference_samples")
    add("--tasks", nargs="+", choices=posteriors.TASKS, default=list(posteriors.TASKS))
    add("--simulations", type=positive, default=10_000)
    add("--observations", type=positive, default=10)
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=["numpy"])

    add = suites["images"].add_argument
    add("files", nargs="+", type=Path, help=".npz files with uint8 train and test")
    add("--device", choices=list(BACKENDS), default="cpu")
    add("--only", nargs="+", choices=[*frameworks.NAMES, "normflows"])
    add("--rounds", type=positive, default=3, help="timed turns for each contender")
    add("--seconds", type=positive, help="train for so long, and score the test images")

    add = suites["variational"].add_argument
    add("--only", nargs="+", choices=BACKENDS["cpu"], default=BACKENDS["cpu"])

    if not arguments or arguments[0] not in {*SUITES, "-h", "--help"}:
        arguments = ["flows", *arguments]
    options = parser.parse_args(arguments, argparse.Namespace(device="cpu"))
    for name in options.only or ():
        if name not in {*BACKENDS[options.device], *PEERS}:
            parser.error(f"{name} does not run with --device {options.device}")
    if options.suite == "tables" and not any(options.folder.glob("*.npz")):
        parser.error(f"there is no .npz file in {options.folder}")
    return options


if __name__ == "__main__":
    options = parse(sys.argv[1:])
    frameworks.configure(options.device)
    report.environment(options.device)
    SUITES[options.suite].run(options)
