"""Gradients in inputs and parameters, against a reference and finite differences."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import arrayflows as af
from arrayflows.backend import Array, Program
from arrayflows.structure import flatten
from arrayflows_conformance import differences
from arrayflows_conformance.inputs import ROWS
from arrayflows_conformance.trial import Trial


def check_gradients(trial: Trial) -> None:
    """Differentiate a weighted sum of the results, compiled as a training step is."""
    target, rng = trial.target, np.random.default_rng(0)
    if not target.has_gradients:
        return
    trial = replace(trial, inputs=trial.rows(np.resize(trial.jacobians[1], ROWS)))
    weights = [
        target.rounded(rng.standard_normal(result.shape) / ROWS**0.5)
        for result in trial.expected(*trial.inputs)
    ]
    program = gradient_program(trial)
    if not flatten(trial.module).structure.opaque:
        program = target.backend.compile(program)
    # The third call is the first that a recording backend replays.
    calls = [evaluate(program, trial, weights) for _ in range(3)]

    directions = [rng.standard_normal(x.shape) for x in calls[0]]
    target.expect(
        "gradients against differences",
        [_along(*pair) for pair in zip(calls[0], directions, strict=True)],
        [
            differences.slope(partial(_moved, trial, weights, index, direction))
            for index, direction in enumerate(directions)
        ],
        differences.ERROR,
    )
    with trial.reference.unfused():
        expected = evaluate(gradient_program(trial.exact), trial.exact, weights)
    for actual in calls:
        target.expect("gradients against the reference", actual, expected)


def gradient_program(trial: Trial) -> Program:
    """From inputs and weights to the gradients: of inputs first, then of parameters."""
    backend, count = trial.target.backend, len(trial.inputs)
    structure = flatten(trial.module).structure

    def program(leaves: tuple[Array, ...], *arrays: Array) -> tuple[Array, ...]:
        module = structure.build(leaves)
        held = af.parameters(module)

        def total(values: list[Array]) -> Array:
            new = dict(zip(held, values[count:], strict=True))
            results = trial.method(af.with_parameters(module, new), *values[:count])
            pairs = zip(results, arrays[count:], strict=True)
            return sum(backend.xp.sum(result * weight) for result, weight in pairs)

        variables = [*arrays[:count], *held.values()]
        return tuple(backend.value_and_grad(total, variables)[1])

    return program


def evaluate(
    program: Program, trial: Trial, weights: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Run a `gradient_program` on the trial's target."""
    arrays = map(trial.target.put, (*trial.inputs, *weights))
    return trial.target.fetch(program(flatten(trial.module).leaves, *arrays))


def _along(gradient: np.ndarray, direction: np.ndarray) -> float:
    return float(np.sum(gradient * direction))


def _moved(
    trial: Trial,
    weights: Sequence[np.ndarray],
    index: int,
    direction: np.ndarray,
    step: float,
) -> float:
    """The weighted sum on the reference, with one input or parameter moved."""
    exact, inputs = trial.exact, list(trial.inputs)
    if index < len(inputs):
        inputs[index] = inputs[index] + step * direction
    else:
        path, old = list(af.parameters(exact.module).items())[index - len(inputs)]
        new = {path: old + exact.target.put(step * direction)}
        exact = replace(exact, module=af.with_parameters(exact.module, new))
    with exact.target.unfused():
        return sum(map(_along, exact.actual(*inputs), weights))
