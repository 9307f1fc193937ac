"""Bringing a flow and its data together, and refusing what cannot be fitted."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from arrayflows.backend import backend_of, is_array
from arrayflows.backend.group import Group
from arrayflows.distributions.base import Distribution, refuse_lost_names
from arrayflows.distributions.scalar import Uniform
from arrayflows.frames import names_of, read_table
from arrayflows.params import freeze_fields, parameters
from arrayflows.placement import adapt, holdings, home_of, working_dtype
from arrayflows.training.data import Data, as_rows, first_batch, open_data
from arrayflows.training.recipe import Recipe
from arrayflows.training.rows import Form, Rows

D = TypeVar("D", bound=Distribution)


def meet(flow: D, given: Rows) -> tuple[D, Form]:
    """Put a flow in the place and type it will train in, and say what data it takes."""
    if not isinstance(flow, Distribution):
        raise TypeError(
            f"flow must be a Distribution, not {type(flow).__name__}. The call is "
            "fit(flow, x); Transformed(base, bijection) makes a flow of a bijection."
        )
    shape = flow.batch_shape + flow.event_shape
    first = first_batch(given, len(shape))
    refuse_lost_names(flow, first.x)
    columns = flow.columns or names_of(first.x)
    context_columns = flow.context_columns or names_of(first.context)
    arrays = [part for part in (first.x, first.context) if is_array(part)]
    for x in arrays:
        if holdings(flow).place is None and not isinstance(x, np.ndarray):
            target = backend_of(x)
            flow = flow.to(target, device=target.device_of(x) or target.devices()[0])
    backend, device = home_of(flow, arrays)
    flow = adapt(flow, backend, device)
    if (dtype := flow.fixed_dtype) is None:
        dtype = working_dtype(flow, read_table(first.x, "x", columns), backend)
        flow = adapt(flow, backend, device, dtype)
    form = Form(shape, flow.context_size, dtype, columns, context_columns, flow.support)
    return _with_fixed_ends(flow), form


def _with_fixed_ends(flow: D) -> D:
    """The gradient only ever narrows a `Uniform`, until the data lies outside it."""
    fixed = freeze_fields(flow, Uniform, "a", "b")
    if fixed is not flow and not parameters(fixed):
        raise ValueError(
            f"This {type(flow).__name__} has no parameters but the ends of a Uniform, "
            "which gradients cannot fit. The likeliest ends are the data's least and "
            "greatest values."
        )
    return fixed


def train_and_held_out(
    given: Rows, validation: Any, form: Form, recipe: Recipe, seed: int
) -> tuple[Data, Data | None]:
    """Open and check the rows to train on, and those to validate on."""
    form = recipe.form(form)
    train, held = open_data(given, form), None
    if isinstance(validation, str):
        if validation != "auto":
            raise ValueError(
                f'validation must be "auto", a fraction or data, not {validation!r}.'
            )
        many = recipe.held_out < math.inf and train.summary.rows > 10 * recipe.held_out
        validation = recipe.held_out / train.summary.rows if many else 0.1
    if isinstance(validation, Real):
        if not 0 <= float(validation) < 1:
            raise ValueError(
                f"validation must be a fraction in [0, 1) or data, not {validation}."
            )
        if validation:
            train, held = train.split(float(validation), seed)
    elif validation is not None:
        several = isinstance(validation, tuple)
        rows = as_rows(validation) if several else Rows(validation)
        held = open_data(rows, replace(form, prefix="validation "))
    count = train.summary.rows
    if not count:
        raise ValueError("x has too few rows: none, or none with weights above zero.")
    if held and not held.summary.rows:
        raise ValueError(
            f"There are too few rows: {count} to train on, and none for validation. "
            "Bring more, hold out a larger fraction, or pass validation=0."
        )
    return train, held


def require_spread(data: Data, group: Group) -> None:
    """Raise ValueError if some column has one value, where a density has no maximum."""
    form, summary = data.form, data.summary
    if group.gather(summary.rows).sum() < 2:
        raise ValueError("x has too few rows: a fit needs 2 to train on, and has 1.")
    if len(form.shape) > 1:
        return  # a pixel that never changes is no mistake
    low = group.gather(summary.low).min(axis=0).ravel()
    high = group.gather(summary.high).max(axis=0).ravel()
    if constant := np.flatnonzero(low == high).tolist():
        raise ValueError(
            f"x has a constant {form.describe('x', constant[0])}: in {form.dtype}, "
            f"it is {low[constant[0]]:g} in every training row, so it has no density. "
            "Drop it."
        )
