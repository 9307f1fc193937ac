"""Finding the trainable locations and scales that data meets first."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from arrayflows.backend import Array
from arrayflows.bijections import Affine, Bijection, Chain, Scale, Shift
from arrayflows.bijections.linear import OperatorLinear
from arrayflows.bijections.operators import DiagonalOperator, TriangularOperator
from arrayflows.distributions.base import insert_axes
from arrayflows.distributions.mixture import Mixture
from arrayflows.distributions.product import Independent, Repeat
from arrayflows.distributions.scalar import LocationScale
from arrayflows.distributions.transformed import Transformed
from arrayflows.params import parameters
from arrayflows.tree import Module, is_built_in, stored

Route = tuple[Bijection | Callable[[Array], Array], ...]


class End(NamedTuple):
    """A map location + scale · u, after which nothing is trained.

    Attributes:
        route: The fixed layers and changes of axes between the data and it.
        location, scale: The dotted paths of the two fields, where it has them.
        matrix: Whether the scale is a matrix.
        set_once: Whether it is a layer such as `ActNorm`, which has its own start.
    """

    route: Route
    location: str | None = None
    scale: str | None = None
    matrix: bool = False
    set_once: bool = False

    @property
    def space(self) -> list[type]:
        """The kinds of layers on its route that do more than change the units."""
        layers = [step for step in self.route if isinstance(step, Bijection)]
        return [type(x) for x in layers if not isinstance(x, Affine | Shift | Scale)]

    def reached_by(self, x: Array) -> Array:
        """Rows of data as they arrive, lined up with its parameters."""
        for step in self.route:
            x = step.inverse(x) if isinstance(step, Bijection) else step(x)
        return x


def ends_of(part: Any, at: str = "", route: Route = ()) -> Iterator[End]:
    """Yield a distribution's end, if it has one, or those of a mixture's components."""
    if not _is_known(part):
        return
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
        step = partial(insert_axes, count=1, before=len(part.event_shape))
        yield from ends_of(part.components, f"{at}components.", (*route, step))
    elif isinstance(part, Transformed):
        yield from _ends_of_flow(part, at, route)


def _ends_of_flow(flow: Transformed, at: str, route: Route) -> Iterator[End]:
    layers = list(_layers(flow.bijection, f"{at}bijection."))
    while layers and not parameters(fixed := layers[-1][1]):
        if fixed.context_size != 0:
            return
        route = (*route, fixed)
        layers.pop()
    if not layers:
        yield from ends_of(flow.base, f"{at}base.", route)
        return
    path, last = layers.pop()
    if isinstance(last, Affine) and _is_known(last):
        once = hasattr(last, "needs_calibration")
        yield End(route, f"{path}shift", f"{path}scale", set_once=once)
    elif isinstance(last, Shift) and _is_known(last):
        end = _scaling(*layers[-1], route) if layers else None
        yield (end or End(route))._replace(location=f"{path}shift")
    elif end := _scaling(path, last, route):
        yield end


def _layers(bijection: Bijection, at: str) -> Iterator[tuple[str, Bijection]]:
    if not (isinstance(bijection, Chain) and _is_known(bijection)):
        yield at, bijection
        return
    for index, layer in enumerate(bijection.layers):
        yield from _layers(layer, f"{at}layers.{index}.")


def _scaling(at: str, layer: Bijection, route: Route) -> End | None:
    """The end that a layer makes, if it only scales."""
    match layer if _is_known(layer) else None:
        case Scale():
            return End(route, scale=f"{at}scale")
        case OperatorLinear(operator=DiagonalOperator() as own) if _is_known(own):
            return End(route, scale=f"{at}operator.diagonal")
        case OperatorLinear(operator=TriangularOperator() as own) if _is_known(own):
            return End(route, scale=f"{at}operator.matrix", matrix=True)
    return None


def _is_known(part: Module) -> bool:
    """Whether its methods are all built in. A user's may give a field another sense."""
    own = [cls for cls in type(part).__mro__ if not is_built_in(cls)]
    names = {name for cls in own for name in vars(cls) if not name.startswith("__")}
    return names <= stored(part).keys()
