"""The checks of a bijection."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import arrayflows as af
from arrayflows import checks
from arrayflows.backend import Array, Shape
from arrayflows_conformance import differences
from arrayflows_conformance.gradients import check_gradients
from arrayflows_conformance.inputs import ROWS, contexts, on_host, perturbed, points
from arrayflows_conformance.target import DTYPES, Target
from arrayflows_conformance.trial import Trial, check_call


class Directions(NamedTuple):
    """A bijection's two trials. The inverse starts from the forward's results."""

    forward: Trial
    inverse: Trial


def check(
    bijection: af.Bijection,
    inputs: Sequence[np.ndarray],
    target: Target,
    reference: Target,
    whole: bool,
) -> None:
    """Check the mathematics, and if `whole`, every other way to call it too.

    Each row of `inputs[0]` is one event.
    """
    module, (x, *context) = target.place(bijection), map(target.rounded, inputs)

    def one_way(name: str, x: np.ndarray) -> Trial:
        method = partial(_map, name, x.ndim - 1)
        return Trial(method, module, [x, *context], target, reference)

    forward = one_way("forward", x)
    y = target.rounded(forward.expected(x, *context)[0])
    both = Directions(forward, one_way("inverse", y))
    inverses(both)
    log_dets(both)
    if whole:
        shapes(both)
        methods(both)
    for one in both:
        check_call(one, whole)
        check_gradients(one)


def _map(name: str, ndims: int, bijection: af.Bijection, *inputs: Array) -> Any:
    return getattr(bijection, f"{name}_and_log_det")(*inputs, event_ndims=ndims)


def inverses(both: Directions) -> None:
    """Each direction undoes the other."""
    for there, back in (both, both[::-1]):
        x, *context = there.inputs
        y = there.actual(x, *context)[0]
        there.target.expect("inverse both ways", back.actual(y, *context)[:1], [x])


def log_dets(both: Directions) -> None:
    """Each log-determinant is that of the dense Jacobian."""
    for one in both:
        jacobians, smooth = one.jacobians
        one.target.expect(
            "log-det against the Jacobian",
            [one.actual(*one.inputs)[1][smooth]],
            [np.linalg.slogdet(jacobians[smooth]).logabsdet],
            differences.ERROR,
        )


def methods(both: Directions) -> None:
    """The other methods, and those of `invert()`, tell the same story."""
    for one, name, opposite in zip(both, both._fields, both._fields[::-1], strict=True):
        target, bijection = one.target, one.module
        x, *context = map(target.put, one.inputs)
        y, log_det = one.actual(*one.inputs)
        ndims, density = x.ndim - 1, np.linspace(-1.0, 1.0, ROWS)
        carry = getattr(bijection, f"{name}_with_density")
        with target.eager():  # or each method would be compiled
            results = [
                getattr(bijection, name)(x, *context, event_ndims=ndims),
                getattr(bijection, f"{name}_log_det")(x, *context, event_ndims=ndims),
                *_map(opposite, ndims, bijection.invert(), x, *context),
                *carry(x, target.put(density), *context),
            ]
        expected = [y, log_det, y, log_det, y, density - log_det]
        target.expect("other methods", target.fetch(results), expected)


def shapes(both: Directions) -> None:
    """The stated shapes, event axes and codomain are those of the results."""
    bijection, target = both.forward.module, both.forward.target
    (x, *context), y = both.forward.inputs, both.inverse.inputs[0]
    stated = bijection.forward_shape(x.shape), bijection.inverse_shape(y.shape)
    if stated != (y.shape, x.shape) or bijection.added_ndims != y.ndim - x.ndim:
        raise AssertionError(
            f"Shape {x.shape} maps to {y.shape}, but forward_shape and inverse_shape "
            f"say {stated}, and added_ndims says {bijection.added_ndims}."
        )
    if not on_host(bijection.codomain).contains(y).all():
        raise AssertionError(f"Results lie outside the codomain {bijection.codomain}.")

    batch = x.shape[: x.ndim - bijection.event_ndims]
    context = [c.reshape(ROWS, *[1] * (len(batch) - 1), -1) for c in context]
    with target.eager():
        [parts] = target.fetch([bijection.forward_log_det(target.put(x), *context)])
    if parts.shape != batch:
        raise AssertionError(f"The log-det has shape {parts.shape}, not {batch}.")
    whole = both.forward.actual(*both.forward.inputs)[1]
    target.expect("fewest event axes", [parts.reshape(ROWS, -1).sum(axis=1)], [whole])


def check_bijection(
    bijection: af.Bijection,
    shape: Shape = (3,),
    *,
    context: int | None = None,
    domain: af.Interval | None = None,
    perturb: float = 0.2,
    backend: Any = None,
    device: Any = None,
    dtype: Any = None,
    tolerance: float | None = None,
    reference: Any = "numpy",
) -> dict[str, float]:
    """Run the suite's checks on a bijection, and return the largest error of each.

    Args:
        bijection: The layer to check. It is not changed.
        shape: The shape of one input, without batch axes.
        context: The width of its context; by default, the one that it states.
        domain: Where to draw inputs from; by default, its own domain.
        perturb: The standard deviation of the noise added to its parameters.
        backend, device: Where to check it; by default, on the default backend.
        dtype: One floating type; by default, all that the backend has.
        tolerance: The largest |actual − expected| / (1 + |expected|) that passes;
            by default, 2e-4 in float32 and 1e-10 in float64.
        reference: The backend that computes expected values, in float64.

    Raises:
        AssertionError: Naming the first check that failed, and the worst value.

    >>> from arrayflows_conformance import check_bijection
    >>> errors = check_bijection(af.Affine((3,), (3,)), (3,), dtype="float64")
    >>> errors["inverse both ways"] < 1e-14
    True
    """
    checks.instance(bijection, af.Bijection, "bijection")
    backend, shape = af.get_backend(backend), checks.counts(shape, "shape")
    on_device = device if af.get_backend(reference) is backend else None
    exact = Target(af.get_backend(reference), on_device, "float64")
    bijection = perturbed(exact.place(bijection), perturb)
    inputs = [
        points(shape, domain or bijection.domain),
        *contexts(bijection.context_size if context is None else context),
    ]
    largest: dict[str, float] = {}
    for name in [dtype] if dtype else DTYPES[: 1 + backend.has_float64()]:
        target = Target(backend, device, name, tolerance)
        target.errors = largest
        check(bijection, inputs, target, exact, whole=not largest)
    return largest
