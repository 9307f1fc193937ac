"""Fitting a flow to an unnormalised log-density."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from arrayflows import checks
from arrayflows.backend.transfer import transfer
from arrayflows.context import check_context
from arrayflows.distributions.base import (
    Distribution,
    check_distribution,
    drawing_dtype,
)
from arrayflows.distributions.mixture import Mixture
from arrayflows.frames import one_context
from arrayflows.params import freeze_fields, parameters, with_parameters
from arrayflows.placement import adapt, home_of
from arrayflows.portable import stand_in_for
from arrayflows.training.loop import Loop
from arrayflows.training.stopping import Alarm, Stopping, schedule
from arrayflows.training.variational_step import Noise, VariationalStepper
from arrayflows.training.variational_target import (
    Evidence,
    Function,
    Target,
    estimate_evidence,
)

D = TypeVar("D", bound=Distribution)


@dataclass(frozen=True)
class VariationalHistory(Evidence):
    """The `Evidence` from a fitted flow, and what happened in the fit.

    Attributes:
        train: The negative ELBO, averaged over each epoch of 100 steps.
        steps: The number of batches.
        skipped: How many changed nothing, as their loss or gradient was not finite.
        stopped: Why it ended: "epochs", "time_limit" or "interrupted".
    """

    train: tuple[float, ...]
    steps: int
    skipped: int
    stopped: str


def fit_variational(
    flow: D,
    log_density: Function,
    *,
    gradient: Function | None = None,
    context: Any = None,
    steps: int = 2000,
    batch_size: int = 256,
    learning_rate: float | Callable[[int], float] = 3e-3,
    max_norm: float = 5.0,
    draws: int = 16_384,
    time_limit: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> tuple[D, VariationalHistory]:
    """Maximise the ELBO, E_q[log p(x) − log q(x)], by reparameterised gradients.

    Returns a new flow, and a `VariationalHistory` with the ELBO, the log evidence
    and the effective sample size. Ctrl-C ends the fit early.

    Args:
        flow: Any distribution with parameters, on the backend of `log_density`. The
            weights of a `Mixture` stay fixed: its draws carry no gradient to them.
        log_density: log p, up to a constant, from `(rows, *event)` to `(rows,)`. It
            is run as written at every step. Where it is not finite, p is zero.
        gradient: Its gradient, of the shape of its input, if the backend cannot
            differentiate it.
        context: Shape `(C,)`, for a conditional flow.
        steps: How many steps of Adam to take.
        batch_size: Draws in a step.
        learning_rate: The peak of a short warm-up and a cosine decay. Or a function
            from the step's number to its rate.
        max_norm: A longer gradient is scaled down to this length.
        draws: Fresh draws for the final estimates.
        time_limit: Stop training after about this many seconds.
        seed: For all draws.
        progress: Whether to show a progress bar.

    >>> log_density = lambda x: -2 * (x - 1) ** 2  # its log-integral is 0.2258
    >>> normal, history = af.fit_variational(
    ...     af.Normal(0.0, 1.0), log_density, learning_rate=0.02, progress=False
    ... )
    >>> round(history.log_evidence, 2), round(float(normal.scale), 1)
    (0.23, 0.5)
    """
    started, target = time.monotonic(), Target(log_density, gradient)
    check_distribution(flow, "flow")
    steps, seed = checks.count(steps, "steps"), checks.count(seed, "seed", 0)
    batch_size = checks.count(batch_size, "batch_size")
    draws = checks.count(draws, "draws", 2)
    max_norm = checks.positive(max_norm, "max_norm")
    rate, context = schedule(learning_rate, steps), one_context(flow, context)

    home, device = home_of(flow)
    dtype = drawing_dtype(flow, home)
    with home.current(device):
        flow = adapt(flow, home, device, None if flow.fixed_dtype else dtype)
        backend = stand_in_for(flow, home, device) or home
        if context is not None:
            context = transfer(context, backend, device, dtype)
        context = check_context(flow, context)
        # Draws carry no gradient to a mixture's weights, so Adam would follow noise.
        start = freeze_fields(flow, Mixture, "relative_weights")
        start = start if backend is home else start.to(backend)
        noise = Noise(start, context, dtype, batch_size, steps, seed)
        stepper = VariationalStepper(start, target, max_norm, batch_size, backend, home)
        target.check(stepper.draw(stepper.start(), *next(noise.epoch(0))))

        alarm = Alarm(time_limit, started, stepper.group)
        epochs = math.ceil(steps / noise.steps)
        rate = rate if callable(learning_rate) else alarm.cooled(rate)
        loop = Loop(stepper, noise, None, rate, Stopping(epochs, epochs), alarm, None)
        fitted, record = loop.train(progress)
        flow = with_parameters(flow, parameters(fitted))
        evidence = estimate_evidence(
            flow,
            log_density,
            context=context,
            draws=draws,
            batch_size=batch_size,
            seed=seed,
        )
    return flow, VariationalHistory(
        **vars(evidence),
        train=record.train,
        steps=record.steps,
        skipped=record.skipped,
        stopped=record.stopped,
    )
