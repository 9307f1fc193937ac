"""Flows that know their columns by name."""

from typing import TypeVar

from arrayflows.bijections.base import Bijection
from arrayflows.distributions.base import Distribution
from arrayflows.distributions.transformed import Transformed
from arrayflows.frames import Names
from arrayflows.tree import assemble, substitute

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
    """Name a flow, or the flows within a mixture or the like. Others have no place."""
    names = {"columns": columns, "context_columns": context_columns}

    def named(_: str, node: object) -> object:
        if isinstance(node, Named):
            return assemble(type(node), vars(node) | names)
        if type(node) is Transformed and (columns or context_columns):
            return assemble(Named, vars(node) | names)
        return node

    if (flow.columns, flow.context_columns) == (columns, context_columns):
        return flow
    return substitute(flow, named)
