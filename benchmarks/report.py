"""Print Markdown, one line at a time."""

import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from arrayflows_numpy.threads import cores

from .contenders import PEERS

LIBRARIES = (
    *("arrayflows", "numpy", "llvmlite", "torch", "jax", "optax"),
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", *PEERS),
)


def environment(device: str) -> None:
    """Print the hardware and the version of each library that is installed."""
    print(f"- CPU: {_processor()}, {cores()} cores, {platform.system()}")
    if device == "cuda":
        print(f"- GPU: {_gpu()}")
    versions = [f"Python {platform.python_version()}"]
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{library} {metadata.version(library)}")
    print(f"- {', '.join(versions)}\n", flush=True)


def heading(*titles: str) -> None:
    """Start a table."""
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    """Print one row of a table at once."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def figure(value: float) -> str:
    """Format a measurement with three significant digits, or as a whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).splitlines()[0]
    except (OSError, subprocess.CalledProcessError):
        return "none found"
