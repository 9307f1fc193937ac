"""One method of one module at fixed inputs, and the checks that suit any such."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from arrayflows.backend import Array
from arrayflows.structure import flatten
from arrayflows_conformance import differences
from arrayflows_conformance.inputs import ROWS, perturbed
from arrayflows_conformance.target import Target


@dataclass(frozen=True)
class Trial:
    """A call on the target, and the same call on a float64 reference.

    Attributes:
        method: `method(module, *inputs)` gives a tuple of arrays with a row each.
        module: On the target.
        inputs: `x` and perhaps a context, in NumPy, rounded to the target's type.
        reference: Where the expected values come from, without compiler or kernels.
    """

    method: Callable[..., tuple[Array, ...]]
    module: Any
    inputs: Sequence[np.ndarray]
    target: Target
    reference: Target

    def call(self, *inputs: np.ndarray) -> tuple[Array, ...]:
        """The target's own results."""
        return self.method(self.module, *map(self.target.put, inputs))

    def actual(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The target's results, on the host."""
        return self.target.fetch(self.call(*inputs))

    def expected(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The reference's results."""
        with self.reference.unfused():
            return self.exact.actual(*inputs)

    @cached_property
    def exact(self) -> Self:
        """This trial on the reference."""
        module = self.reference.place(self.module)
        return replace(self, module=module, target=self.reference)

    @cached_property
    def jacobians(self) -> tuple[np.ndarray, np.ndarray]:
        """The dense Jacobians of the first result, and the rows where they hold."""
        return differences.jacobians(self.expected, *self.inputs)

    def rows(self, index: Any) -> list[np.ndarray]:
        """Select from every input."""
        return [x[index] for x in self.inputs]


def check_call(trial: Trial, whole: bool) -> None:
    """Check the values, and if `whole`, every other way to call it too."""
    values(trial)
    with trial.target.unaided():
        values(trial)
        if whole:
            compiled(trial)
            fused(trial)
    if whole:
        read_only(trial)
        batches(trial)
        compiled(trial)


def values(trial: Trial) -> None:
    """The results are the reference's, and the inputs are left as they were."""
    target, expected = trial.target, trial.expected(*trial.inputs)
    inputs = [target.put(x) for x in trial.inputs]
    actual = target.fetch(trial.method(trial.module, *inputs))
    target.expect("values against the reference", actual, expected)
    if not all(map(np.array_equal, target.fetch(inputs), trial.inputs)):
        raise AssertionError(f"The call wrote into its input ({target}).")


def read_only(trial: Trial) -> None:
    """Read-only NumPy inputs, backwards and in Fortran order, change nothing."""
    target, inputs = trial.target, []
    for x in trial.rows(np.s_[::-1]):
        inputs.append(np.asfortranarray(x, target.dtype)[::-1])
        inputs[-1].flags.writeable = False
    if not flatten(trial.module).leaves:  # then nothing else says where to run
        inputs = [target.backend.asarray(x, target.device) for x in inputs]
    actual = target.fetch(trial.method(trial.module, *inputs))
    target.expect("read-only inputs", actual, trial.actual(*trial.inputs))


def batches(trial: Trial) -> None:
    """Two batch axes, none, and an empty batch give the rows of the plain call."""
    whole = trial.actual(*trial.inputs)
    for index in (np.arange(ROWS).reshape(2, -1), ROWS - 1, np.s_[:0]):
        actual = trial.actual(*trial.rows(index))
        trial.target.expect("batch shapes", actual, [x[index] for x in whole])


def compiled(trial: Trial) -> None:
    """Replayed calls see new inputs and parameters, and spoil no earlier result."""
    target = trial.target
    changed = replace(trial, module=perturbed(trial.module, 1e-3, seed=1))
    calls = [
        (each, trial.rows(np.roll(np.arange(ROWS), shift)))
        for shift, each in enumerate([trial, trial, changed, trial])
    ]
    results = [each.call(*inputs) for each, inputs in calls]
    with target.eager():
        for (each, inputs), result in zip(calls, results, strict=True):
            eager = each.actual(*inputs)
            target.expect("compiled against eager", target.fetch(result), eager)


def fused(trial: Trial) -> None:
    """A kernel gives what its function gives operation by operation."""
    with trial.target.unfused():
        unfused = trial.actual(*trial.inputs)
    trial.target.expect("fused against unfused", trial.actual(*trial.inputs), unfused)
