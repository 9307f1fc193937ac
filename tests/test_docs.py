"""Every example in a docstring, the README and the docs runs as written."""

import doctest
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import arrayflows as af

pytest.importorskip("torch")
pytest.importorskip("jax")

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)

MODULES = [
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    for folder in (ROOT / "src", ROOT / "conformance")
    for path in sorted(folder.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(path.read_text("utf-8"))
]


def script_of(page):
    """A page's Python blocks, each on the lines that it has there."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
        script += re.sub(f"(?m)^{block[1]}", "", block[2])
    return script


def test_a_script_keeps_the_lines_of_its_page():
    page = "Text\n```python\na\n```\n```sh\nb\n```\n  ```python\n  c\n  ```\n"
    assert script_of(page) == "\n\na\n\n\n\n\n\nc\n"


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(name), globs={"af": af, "np": np})
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    # A reader's process has JAX as it comes, without float64.
    env = {**os.environ, "JAX_ENABLE_X64": "0", "MPLBACKEND": "agg"}
    assert not subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=env
    ).returncode
