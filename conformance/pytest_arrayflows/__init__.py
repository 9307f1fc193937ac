"""Gives the conformance suite its `--backend` and `--device` options.

pytest reads its command line before it finds a package named by `--pyargs`, so this
has to be a plugin, which every pytest run loads. It therefore imports nothing of
arrayflows, and does nothing, unless the command line names the suite.
"""

from argparse import ArgumentParser
from typing import Any

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: Any, args: list[str]
) -> None:
    """Take the options off the command line: a conftest.py may declare the same."""
    named = {arg.partition(".")[0] for arg in args}
    if not {"--pyargs", "arrayflows_conformance"} <= named:
        return
    own = ArgumentParser("arrayflows_conformance", add_help=False, allow_abbrev=False)
    own.add_argument("--backend")
    own.add_argument("--device")
    options, args[:] = own.parse_known_args(args)
    # pytest has already mistaken their values for paths.
    paths = parser.parse_known_args(args).file_or_dir
    early_config.known_args_namespace.file_or_dir = paths

    from arrayflows_conformance.run import Run

    run = Run(options.backend, options.device)
    early_config.pluginmanager.register(run, "arrayflows_conformance")
