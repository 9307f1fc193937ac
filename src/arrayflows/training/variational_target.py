"""A user's log-density: calling it, differentiating it, and estimating its integral."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, Backend, Program, Shape, backend_of, is_array
from arrayflows.backend.transfer import to_host
from arrayflows.distributions.base import Distribution, check_distribution
from arrayflows.frames import one_context

Function: TypeAlias = Callable[[Array], Array]

# With fewer effective draws, and under half of all, a standard error means little.
FEWEST_EFFECTIVE = 100
UNFOLLOWED = (
    "Write it with operators and the functions of af.namespace(x), without converting "
    "x to another kind of array. Or pass gradient=, a function that returns "
    "∂log_density/∂x; both then get plain arrays."
)


@dataclass(frozen=True)
class Target:
    """An unnormalised log-density. It runs as the user left it, so is never stale."""

    log_density: Function
    gradient: Function | None = None

    def __post_init__(self) -> None:
        if not callable(self.log_density):
            raise TypeError(
                "log_density must be a function of an array, such as a distribution's "
                f"log_prob, not a {type(self.log_density).__name__}."
            )
        if not (self.gradient is None or callable(self.gradient)):
            raise TypeError(f"gradient must be a function, not {self.gradient!r}.")

    def values(self, x: Array) -> Array:
        """The log-density of each row."""
        return _call(self.log_density, "log_density", x, tuple(x.shape[:1]))

    def values_and_slopes(self, x: Array) -> tuple[Array, Array]:
        """The log-density of each row, and its gradient there, in the type of `x`."""
        if self.gradient is not None:
            slopes = _call(self.gradient, "gradient", x, tuple(x.shape))
            return ops.astype(self.values(x), x.dtype), ops.astype(slopes, x.dtype)
        backend = backend_of(x)
        if backend.is_compiled(self.log_density):  # so it is pure
            values, slopes = _compiled_slopes(backend, self)((), x)
            return values, slopes
        return self._differentiate((), x)

    def _differentiate(self, _: tuple[()], x: Array) -> tuple[Array, Array]:
        values, (slopes,) = backend_of(x).value_and_grad(
            lambda draws: ops.astype(self.values(*draws), x.dtype), [x]
        )
        return values, slopes

    def check(self, x: Array) -> None:
        """Raise if these draws show that there is no gradient to follow."""
        values = to_host(self.values(x))
        if not (finite := np.isfinite(values)).any():
            raise ValueError(
                f"log_density is not finite at any of the flow's first {len(values)} "
                "draws. End the flow with a bijection onto the target's support."
            )
        try:
            slopes = to_host(self.values_and_slopes(x)[1])[finite]
        except Exception as error:  # each framework has its own
            if self.gradient is not None:
                raise
            raise TypeError(
                f"log_density cannot be differentiated by {backend_of(x).name}: "
                f"{str(error).partition(chr(10))[0]}\n{UNFOLLOWED}"
            ) from error
        if not np.isfinite(slopes).all():
            raise ValueError(
                "The gradient of log_density is not finite at a draw where its value "
                "is. Give the unused side of each `where` inputs that are safe for it."
            )
        if np.ptp(values[finite]) and not slopes.any():
            raise TypeError(
                f"log_density varies with x, but its gradient is zero. {UNFOLLOWED}"
            )


@lru_cache(maxsize=8)
def _compiled_slopes(backend: Backend, target: Target) -> Program:
    return backend.compile(target._differentiate)


def _call(function: Function, name: str, x: Array, shape: Shape) -> Array:
    backend = backend_of(x)
    result = backend.call(function, x)
    if not is_array(result) or backend_of(result) is not backend:
        raise TypeError(
            f"{name} must return an array of the flow's backend, {backend.name}, not "
            f"{type(result).__name__}. If it is written for another, use flow.to."
        )
    if tuple(result.shape) != shape:
        raise ValueError(
            f"{name} must return shape {shape} for draws of shape {tuple(x.shape)}, "
            f"one in each row, but returned shape {tuple(result.shape)}."
        )
    return result


@dataclass(frozen=True)
class Evidence:
    """What draws from a flow q say about Z = ∫ p, through their weights w = p / q.

    Attributes:
        elbo: The mean of log w, which estimates log Z − KL(q ‖ p).
        log_evidence: The logarithm of the mean of w, which estimates log Z.
        log_evidence_error: Its standard error. It cannot know of a missed mode.
        effective_sample_size: (Σ w)² / Σ w², from 1 to `draws`.
        draws: How many there were.
        outside: How many had no finite log p. Their w is 0, so `elbo` is −inf.
    """

    elbo: float
    log_evidence: float
    log_evidence_error: float
    effective_sample_size: float
    draws: int
    outside: int


def estimate_evidence(
    flow: Distribution,
    log_density: Function,
    *,
    context: Any = None,
    draws: int = 16_384,
    batch_size: int = 256,
    seed: int = 0,
) -> Evidence:
    """Estimate log ∫ exp(log_density) by importance sampling from a flow.

    Args:
        flow: The proposal.
        log_density: Maps `(rows, *event)` to `(rows,)`. It needs no gradient.
        context: Shape `(C,)`, for a conditional flow.
        draws: How many to take.
        batch_size: The most rows that `log_density` is given at once.
        seed: For the draws.

    >>> evidence = af.estimate_evidence(af.Normal(0.0, 1.0), lambda x: -x**2 / 2)
    >>> round(evidence.log_evidence, 4), round(evidence.effective_sample_size)
    (0.9189, 16384)
    """
    check_distribution(flow, "flow")
    target, draws = Target(log_density), checks.count(draws, "draws", 2)
    size, seed = checks.count(batch_size, "batch_size"), checks.count(seed, "seed", 0)
    x, log_q = flow.sample_and_log_prob(draws, one_context(flow, context), rng=seed)
    log_q = to_host(log_q).astype(np.float64).reshape(draws, -1).sum(axis=1)
    sizes = [min(size, draws - start) for start in range(0, draws, size)]
    parts = backend_of(x).split(x, tuple(sizes))
    log_p = np.concatenate([to_host(target.values(part)) for part in parts])
    evidence = _summarise(log_p - log_q)
    if doubt := _doubt(evidence):
        warnings.warn(doubt, RuntimeWarning, stacklevel=2)
    return evidence


def _summarise(log_weights: np.ndarray) -> Evidence:
    kept, draws = log_weights[np.isfinite(log_weights)], len(log_weights)
    if not kept.size:
        return Evidence(-math.inf, -math.inf, math.inf, 0.0, draws, draws)
    weights = np.exp(kept - kept.max())
    effective = float(weights.sum() ** 2 / (weights @ weights))
    return Evidence(
        elbo=float(kept.mean()) if kept.size == draws else -math.inf,
        log_evidence=float(kept.max() + np.log(weights.sum() / draws)),
        # The relative error of the mean of w, which is the absolute one of its log.
        log_evidence_error=math.sqrt(max(draws / effective - 1, 0) / (draws - 1)),
        effective_sample_size=effective,
        draws=draws,
        outside=draws - kept.size,
    )


def _doubt(evidence: Evidence) -> str:
    if evidence.effective_sample_size < min(FEWEST_EFFECTIVE, evidence.draws / 2):
        return (
            f"Only {evidence.effective_sample_size:.0f} of {evidence.draws} draws are "
            "effective, so the evidence and its error are unreliable. Train for "
            "longer, use a larger flow, or take more draws."
        )
    if evidence.outside:
        return (
            f"log_density is not finite at {evidence.outside} of {evidence.draws} "
            "draws. The evidence counts them as zero density, and the ELBO is −inf. "
            "To have none, end the flow with a bijection onto the target's support."
        )
    return ""
