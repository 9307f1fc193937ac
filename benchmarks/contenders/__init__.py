"""The contenders, each imported only when it is asked for.

Every module here named after a library has ``job(case)``. To add a peer, write one
and list it in ``PEERS`` with its framework.
"""

from importlib import import_module

from ..cases import Case, Shape
from ..timing import Job

BACKENDS = {"cpu": ("numpy", "torch", "jax"), "cuda": ("torch", "jax", "cupy")}
PEERS = {
    "zuko": "torch",
    "nflows": "torch",
    "normflows": "torch",
    "flowjax": "jax",
    "distrax": "jax",
}


def suits(name: str, shape: Shape) -> bool:
    """Whether a contender has this kind of flow."""
    if name == "normflows":  # its autoregressive layers are nflows' own
        plain = shape.flow != "additive" and not shape.context
        return plain and not shape.autoregressive
    if name == "distrax":
        return not shape.autoregressive
    return name not in ("zuko", "flowjax") or shape.features > 1


def framework_of(name: str) -> str:
    """The framework that a peer or one of our backends runs on."""
    return PEERS.get(name, name)


def build(name: str, case: Case) -> Job:
    """Prepare a contender's job, and check that its flow has the right size."""
    job: Job
    if framework_of(name) == "jax":
        import_module("jax").config.update(
            "jax_enable_x64", case.shape.dtype == "float64"
        )
    if name in PEERS:
        job = import_module(f".{name}", __name__).job(case)
    else:
        job = import_module(".arrayflows", __name__).job(case, name)
    expected = case.shape.parameters
    if job.parameters not in expected:
        raise ValueError(
            f"{name} has {job.parameters:,} parameters, but a {case.shape} flow "
            f"should have {expected[0]:,} to {expected[-1]:,}"
        )
    return job
