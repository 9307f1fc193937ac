"""Everything that CI runs: `nox`. `nox --list` also shows the slow, optional sessions.

Tests run against the built wheel. Arguments after `--` go to pytest.
"""

import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.needs_version = ">=2025.2.9"

ROOT = Path(__file__).parent
PYPROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
SCRATCH = TemporaryDirectory()  # shared by the sessions of one run
EXTRAS = {"numpy": ["fast"], "torch": ["torch"], "jax": ["jax"]}
EVERY_EXTRA = ["torch", "jax", "plot", "conformance"]
# For each host: our extras, its own requirements, and its files in tests/hosts.
HOSTS = {
    "torch": (["torch"], [], ["torch", "torch_distributions", "torch_compilers"]),
    "pyro": (["torch"], ["pyro-ppl>=1.9"], ["pyro"]),
    "sbi": (["torch"], ["sbi>=0.28"], ["sbi"]),
    "onnx": (["torch"], ["onnxruntime>=1.32", "onnxscript>=0.7"], ["onnx"]),
    "jax": (["jax"], ["flatbuffers"], ["jax", "jax_export"]),
    "equinox": (["jax"], ["equinox>=0.13"], ["equinox"]),
    "nnx": (["jax"], ["flax>=0.12"], ["nnx"]),
    "numpyro": (["jax"], ["numpyro>=0.22"], ["numpyro"]),
    "sklearn": (["fast"], ["pandas>=2.2", "scikit-learn>=1.6"], ["sklearn"]),
}


def group(*names: str) -> tuple[str, ...]:
    """The requirements of some dependency groups."""
    return nox.project.dependency_groups(PYPROJECT, *names)


@cache
def ledger() -> str:
    """The option that keeps a test from running again once it has passed."""
    path = Path(SCRATCH.name, "passed")
    path.touch()
    return f"--ledger={path}"


def install(session: nox.Session, extras: list[str], *requirements: str) -> None:
    """Install the wheel, which the first session to need it builds."""
    scratch = Path(SCRATCH.name)
    if not any(scratch.glob("*.whl")):
        build = "python", "-m", "pip", "wheel", "--no-deps", "-w", scratch, "."
        session.run_install(*build, silent=True)
    for wheel in scratch.glob("*.whl"):  # none if nox was told to install nothing
        # A reused environment holds an older build with the same version number.
        session.install("--force-reinstall", "--no-deps", str(wheel))
        package = f"{wheel}[{','.join(extras)}]" if extras else str(wheel)
        session.install("--no-compile", package, *requirements)


def pytest(session: nox.Session, *arguments: str) -> None:
    """Run pytest with one process, of one thread, on each core."""
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    options = "-q", "-nauto", "--dist=worksteal", "--durations=8"
    session.run("pytest", *options, *arguments, *session.posargs, env=threads)


def conformance(session: nox.Session, backend: str, *arguments: str) -> None:
    """Run the conformance suite as a user would, away from the checkout."""
    with TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        suite = "--pyargs", "arrayflows_conformance"
        pytest(session, *suite, "--backend", backend, *arguments)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the layering of imports."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    sources = os.pathsep.join(["src", "backends", "conformance"])
    session.run("lint-imports", env={"PYTHONPATH": sources})


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's types, against those of the frameworks."""
    install(session, EVERY_EXTRA, *group("types", "torch"))
    session.run("mypy")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual in docs/_build. A broken link or any other warning fails."""
    install(session, [], *group("docs"))
    strictly = "--fail-on-warning", "--fresh-env"
    session.run("sphinx-build", "--quiet", *strictly, "docs", "docs/_build")


@nox.session
def minimal(session: nox.Session) -> None:
    """Test with no extras: NumPy without llvmlite."""
    install(session, ["conformance"], *group("test"))
    pytest(session, "--backends=numpy")
    conformance(session, "numpy")


@nox.session
@nox.parametrize("name", list(EXTRAS), ids=list(EXTRAS))
def backend(session: nox.Session, name: str) -> None:
    """Test one backend without the other frameworks."""
    pinned = group("torch") if name == "torch" else ()
    install(session, [*EXTRAS[name], "conformance"], *group("test"), *pinned)
    # `together` runs torch's and JAX's tests again, with NumPy standing in.
    way = ledger() if name == "numpy" else "--unaided"
    pytest(session, f"--backends={name}", "-m", "backend", way)
    conformance(session, name)


@nox.session
def cuda(session: nox.Session) -> None:
    """Check the CUDA kernels and the calls of CuPy. This needs g++, but no GPU."""
    extras = ["torch", "cupy13", "conformance"]
    install(
        session, extras, *group("test", "torch"), "cuda-bindings", "nvidia-cuda-nvrtc"
    )
    session.env["ARRAYFLOWS_REQUIRE_CUDA_TOOLS"] = "1"  # or these tests could skip
    pytest(session, "tests/gpu", ledger())


@nox.session
def plugin(session: nox.Session) -> None:
    """Install the example backend, and run the conformance suite on it."""
    install(session, ["conformance"], *group("test"), "./examples/strict_backend")
    conformance(session, "strict", "--device", "device1")


@nox.session
def together(session: nox.Session) -> None:
    """With all frameworks, run the docs, examples and tests that `backend` has not."""
    install(session, EVERY_EXTRA, *group("test", "torch", "examples", "peers"))
    pytest(session, f"--backends={','.join(EXTRAS)}", ledger())


@nox.session
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def quickstart(session: nox.Session, source: str) -> None:
    """Install from a wheel or from the last commit, and run the example elsewhere."""
    if source == "wheel":
        install(session, ["plot"], *group("examples"))
    else:
        url = f"arrayflows[fast,plot] @ git+{ROOT.resolve().as_uri()}"
        session.install("--no-compile", url, *group("examples"))
    with TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.run("python", shutil.copy(ROOT / "examples/quickstart.py", "."))
        if not Path("quickstart.png").exists():
            session.error("The example saved no picture.")


@nox.session(default=False)
@nox.parametrize("name", list(HOSTS), ids=list(HOSTS))
def hosts(session: nox.Session, name: str) -> None:
    """Test one adapter in its host. Named files fail if the host is missing."""
    extras, requirements, files = HOSTS[name]
    pinned = group("torch") if "torch" in extras else ()
    install(session, extras, *group("test"), *pinned, *requirements)
    pytest(session, *[f"tests/hosts/test_in_{file}.py" for file in files])


@nox.session(python=["3.11", "3.12", "3.13"], default=False)
def pythons(session: nox.Session) -> None:
    """Test every backend on each supported Python."""
    install(session, EVERY_EXTRA, *group("test", "torch", "examples", "peers"))
    pytest(session, f"--backends={','.join(EXTRAS)}")
    for name in EXTRAS:
        conformance(session, name)


@nox.session(python="3.11", default=False)
@nox.parametrize("name", list(EXTRAS), ids=list(EXTRAS))
def oldest(session: nox.Session, name: str) -> None:
    """Test one backend with every dependency at its lower bound."""
    project = PYPROJECT["project"]
    extras = ["fast", *EXTRAS[name], "conformance"]
    bounds = project["dependencies"] + [
        bound for extra in extras for bound in project["optional-dependencies"][extra]
    ]
    pins = [bound.replace(">=", "==") for bound in bounds if ">=" in bound]
    install(session, extras, *group("test"), *pins)
    pytest(session, f"--backends={name}")
    conformance(session, name)
