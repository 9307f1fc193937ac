"""Fitting a distribution to data by maximum likelihood."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from arrayflows import checks
from arrayflows.backend.group import Group
from arrayflows.distributions.base import Distribution
from arrayflows.placement import home_of
from arrayflows.portable import stand_in_for
from arrayflows.training.batches import Batches
from arrayflows.training.calibration import calibrate
from arrayflows.training.checkpoint import Keeper, flow_digest, origin_of, require_alike
from arrayflows.training.frames import with_names
from arrayflows.training.history import History
from arrayflows.training.loop import Loop
from arrayflows.training.noisy import Stream
from arrayflows.training.objective import Dropped, WithDropout, negative_log_likelihood
from arrayflows.training.opaque import refuse_outside_weights
from arrayflows.training.prepare import meet, require_spread, train_and_held_out
from arrayflows.training.recipe import recipe_of
from arrayflows.training.rows import Rows
from arrayflows.training.step import Smoothing, Stepper
from arrayflows.training.stopping import Alarm, Stopping, schedule
from arrayflows.training.units import adapted_to_data, is_hand_built, with_plain_steps

D = TypeVar("D", bound=Distribution)


def fit(
    flow: D,
    x: Any,
    *,
    context: Any = None,
    weights: Any = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    learning_rate: float | Callable[[int], float] | None = None,
    max_norm: float | None = None,
    l2: float = 0.0,
    weight_decay: float = 0.0,
    dropout: float = 0.0,
    average: int = 0,
    validation: Any = "auto",
    patience: int | None = None,
    time_limit: float | None = None,
    flip: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> tuple[D, History]:
    """Minimise −Σ wᵢ log p(xᵢ | contextᵢ) / Σ wᵢ with Adam.

    Returns a new flow, with the weights that did best on the held-out rows, and a
    `History`. Ctrl-C ends the fit early, and returns the best weights so far.
    An image flow takes pixels, and has its own defaults for the settings left as None.
    A hand-built distribution's last location and scale start at the data and step in
    its units. A `learning_rate`, `l2` or `weight_decay` trains them as they stand.

    Args:
        flow: Any distribution with parameters. One in NumPy moves to its data.
        x: Shape `(rows, *event)`: an array, a data frame or a memory map. Or
            batches, each `x`, `(x, context)` or `(x, context, weights)`: an iterable
            that can be read many times, or a function that returns an iterator.
        context: Shape `(rows, C)`, for a conditional flow.
        weights: Shape `(rows,)`, not negative. Their scale does not matter.
        batch_size: Rows in a step, counted over all processes; 256 for a table.
        epochs: The most passes over the data. By default, enough for about 10,000
            steps, but from 10 to 1,000.
        learning_rate: The peak of a short warm-up and a cosine decay over `epochs`,
            0.003 for a table. Or a function from the step's number to its rate.
        max_norm: A longer gradient is scaled down to this length; 5 for a table.
        l2: Penalise the loss by this times the sum of the squared parameters.
        weight_decay: Each step shrinks the trainable arrays by this times its rate.
        dropout: The share of hidden units of autoregressive layers that each row
            trains without.
        average: Validate and return a running average of the weights, over about
            this many steps.
        validation: The fraction of rows to hold out, or held-out data: `x`,
            `(x, context)`, `(x, context, weights)` or batches. With 0, the fit runs
            for exactly `epochs` and returns the last weights. "auto" is a tenth,
            but no more than a few hundred images.
        patience: Stop after this many epochs without a better held-out loss. By
            default 20, or enough for 200 steps.
        time_limit: Stop after about this many seconds. The learning rate decays to
            zero by then, unless it is a function or there is a checkpoint.
        flip: Whether to mirror training images left to right at random.
        checkpoint: A file to keep the fit in. The same call then resumes from it.
        distributed: Whether to train on all devices and processes of the framework.
            Each process passes its own shard, and all return the same flow.
        seed: For the split and the shuffling.
        progress: Whether to show a progress bar.

    >>> x = np.random.default_rng(0).normal(size=(500, 2)) ** 2
    >>> flow, history = af.fit(af.NSF(2, layers=2), x, epochs=5, progress=False)
    >>> history.validation[-1] < history.validation[0]
    True
    """
    started, given = time.monotonic(), Rows(x, context, weights)
    flow, form = meet(flow, given)
    recipe, seed = recipe_of(flow, flip), checks.count(seed, "seed", 0)
    batch_size = checks.count(_either(batch_size, recipe.batch_size), "batch_size")
    max_norm = checks.positive(_either(max_norm, recipe.max_norm), "max_norm")
    smoothing = Smoothing(
        _zero_or_positive(l2, "l2"),
        _zero_or_positive(weight_decay, "weight_decay"),
        checks.count(average, "average", 0),
    )
    if (dropout := _zero_or_positive(dropout, "dropout")) >= 1:
        raise ValueError(f"dropout must be in [0, 1), not {dropout}.")
    refuse_outside_weights(flow)  # before anything calls them
    # These three settings speak of the parameters as they stand.
    adapt = is_hand_built(flow) and learning_rate is None and not (l2 or weight_decay)
    home, device = home_of(flow)
    backend = home if distributed else stand_in_for(flow, home, device) or home
    flow = flow if backend is home else flow.to(backend)
    with backend.current(device):
        group = backend.group(device) if distributed else Group(backend)
        with group.together():
            train, held = train_and_held_out(given, validation, form, recipe, seed)
        require_spread(train, group)

        deal = partial(
            Batches, batch_size=batch_size, seed=seed, device=device, group=group
        )
        batches = recipe.source(dealt := deal(train), Stream.TRAINING)
        stopping = Stopping.of(epochs, patience, batches.steps)
        learning_rate = _either(learning_rate, recipe.learning_rate)
        rate = schedule(learning_rate, stopping.epochs * batches.steps, recipe.warm_up)
        # Names are left out of training, so that one compiled step serves all tables.
        unnamed = with_names(flow, None, None)
        settings = [
            batch_size,
            stopping,
            max_norm,
            held is None,
            rate(0),
            rate(batches.steps),
            flip,
            smoothing,
            dropout,
            adapt,
        ]
        if group.size > 1:
            require_alike(
                group,
                [flow_digest(flow), form.columns, form.context_columns, *settings],
                "Every process must pass the same flow, columns and settings to fit.",
            )
        stepper_for = partial(
            Stepper,
            objective=Dropped(dropout) if dropout else negative_log_likelihood,
            max_norm=max_norm,
            group=group,
            rows=dealt.size,
            smoothing=smoothing,
        )
        held_out = recipe.source(deal(held), Stream.HELD_OUT) if held else None

        def prepare(flow: D) -> D:
            flow = calibrate(flow, batches, group)
            if adapt:
                flow = adapted_to_data(flow, batches, held_out, stepper_for, group)
            return flow

        keeper = None
        if checkpoint is not None:
            origin = origin_of(flow, settings, seed, [train, held], group)
            keeper = Keeper(checkpoint, origin, group)
        start = keeper.start(unnamed, prepare) if keeper else prepare(unnamed)
        source = WithDropout(batches, flow) if dropout else batches
        alarm = Alarm(time_limit, started, group)
        if checkpoint is None and not callable(learning_rate):
            rate = alarm.cooled(rate)
        loop = Loop(stepper_for(start), source, held_out, rate, stopping, alarm, keeper)
        fitted, history = loop.train(progress)
        fitted = with_plain_steps(fitted)
    fitted = fitted if backend is home else fitted.to(home, device=device)
    return with_names(fitted, form.columns, form.context_columns), history


def _either(given: Any, default: Any) -> Any:
    return default if given is None else given


def _zero_or_positive(value: Any, name: str) -> float:
    return 0.0 if value == 0 else checks.positive(value, name)
