"""Flows that know their columns by name."""

from typing import Any, TypeVar

from arrayflows.bijections.base import Bijection
from arrayflows.distributions.base import Distribution
from arrayflows.distributions.transformed import Transformed
from arrayflows.frames import Names, with_fitted_names
from arrayflows.tree import assemble, stored, substitute

D = TypeVar("D", bound=Distribution)


class Named(Transformed):
    """A transformed distribution that matches data frames by column name.

    `fit` sets the names. Arrays, samples among them, have their columns in that order.

    Attributes:
        columns, context_columns: The names, or None if it has seen no frame.
    """

    columns: Names = None
    context_columns: Names = None

    def __init__(self, base: Distribution, bijection: Bijection) -> None:
        super().__init__(base, bijection)
        self.columns = None if bijection.event_ndims else base.columns
        self.context_columns = base.context_columns


def with_names(flow: D, columns: Names, context_columns: Names) -> D:
    """Name a flow and its bijection, or the flows within a mixture or the like."""
    names = columns, context_columns

    def named(_: str, node: Any) -> Any:
        cls = Named if type(node) is Transformed and any(names) else type(node)
        if not issubclass(cls, Named):
            return node
        fields = {
            "bijection": with_fitted_names(node.bijection, *names),
            "columns": columns,
            "context_columns": context_columns,
        }
        return assemble(cls, stored(node) | fields)

    if _names(flow) == names:
        return flow
    flow = substitute(with_fitted_names(flow, None, None), named)
    # A distribution that holds no flow has no fields for them.
    return flow if _names(flow) == names else with_fitted_names(flow, *names)


def _names(flow: Distribution) -> tuple[Names, Names]:
    return flow.columns, flow.context_columns
