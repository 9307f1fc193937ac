"""Finding the trainable locations and scales that data meets first."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayflows.backend import Array
from arrayflows.bijections import Affine, Bijection, Chain, Scale, Shift
from arrayflows.bijections.linear import OperatorLinear
from arrayflows.bijections.operators import DiagonalOperator, TriangularOperator
from arrayflows.distributions.mixture import Mixture
from arrayflows.distributions.product import Independent, Repeat
from arrayflows.distributions.scalar import LocationScale
from arrayflows.distributions.transformed import Transformed
from arrayflows.params import parameters

Route = tuple[Callable[[Array], Array], ...]


class End(NamedTuple):
    """A map location + scale · u, after which nothing is trained.

    Attributes:
        route: The steps that bring rows of data to it, lined up with its parameters.
        location, scale: The dotted paths of the two fields, where it has them.
        matrix: Whether the scale is a matrix.
        set_once: Whether it is a layer such as `ActNorm`, which has its own start.
    """

    route: Route
    location: str | None = None
    scale: str | None = None
    matrix: bool = False
    set_once: bool = False


def ends_of(part: Any, at: str = "", route: Route = ()) -> Iterator[End]:
    """Yield a distribution's end, if it has one, or those of a mixture's components."""
    if isinstance(part, LocationScale):
        yield End(route, f"{at}loc", f"{at}scale")
    elif isinstance(part, Independent):
        yield from ends_of(part.base, f"{at}base.", route)
    elif isinstance(part, Repeat):
        step = partial(part.to_base, last=len(part.base.event_shape))
        yield from ends_of(part.base, f"{at}base.", (*route, step))
    elif isinstance(part, Mixture) and isinstance(part.components, tuple):
        for index, component in enumerate(part.components):
            yield from ends_of(component, f"{at}components.{index}.", route)
    elif isinstance(part, Mixture):
        step = partial(np.expand_dims, axis=-1 - len(part.event_shape))
        yield from ends_of(part.components, f"{at}components.", (*route, step))
    elif isinstance(part, Transformed):
        yield from _ends_of_flow(part, at, route)


def _ends_of_flow(flow: Transformed, at: str, route: Route) -> Iterator[End]:
    layers = list(_layers(flow.bijection, f"{at}bijection."))
    while layers and not parameters(fixed := layers[-1][1]):
        if fixed.context_size:
            return
        route = (*route, fixed.inverse)
        layers.pop()
    if not layers:
        yield from ends_of(flow.base, f"{at}base.", route)
        return
    path, last = layers.pop()
    if isinstance(last, Affine):
        once = hasattr(last, "needs_calibration")
        yield End(route, f"{path}shift", f"{path}scale", set_once=once)
    elif isinstance(last, Shift):
        scale = _scale(*layers[-1]) if layers else ()
        yield End(route, f"{path}shift", *scale)
    elif scale := _scale(path, last):
        yield End(route, None, *scale)


def _layers(bijection: Bijection, at: str) -> Iterator[tuple[str, Bijection]]:
    if not isinstance(bijection, Chain):
        yield at, bijection
        return
    for index, layer in enumerate(bijection.layers):
        yield from _layers(layer, f"{at}layers.{index}.")


def _scale(at: str, layer: Bijection) -> tuple[Any, ...]:
    """The `scale` and `matrix` of an `End`, if this layer only scales."""
    match layer:
        case Scale():
            return f"{at}scale", False
        case OperatorLinear(operator=DiagonalOperator()):
            return f"{at}operator.diagonal", False
        case OperatorLinear(operator=TriangularOperator()):
            return f"{at}operator.matrix", True
    return ()
