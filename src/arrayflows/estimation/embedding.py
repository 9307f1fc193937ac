"""Standardising a context, and embedding it once a call."""

from typing import Any, TypeVar

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.distributions.base import made_finite
from arrayflows.domains import Interval
from arrayflows.estimation.precision import in_type_of
from arrayflows.execution import run
from arrayflows.tree import Module, remembered, substitute, walk

M = TypeVar("M", bound=Module)


class Encoder(Module):
    """Standardises a context, and passes it through a network if there is one.

    Attributes:
        columns: Its inverse standardises.
        skip: Whether the standardised context follows the network's output.
        inputs, outputs: The widths of the context and of the result.
    """

    columns: Bijection
    network: Any
    skip: bool
    inputs: int
    outputs: int

    def __call__(self, context: Array) -> Array:
        plain = self.columns.pull(context, None)[0]
        if self.network is None:
            return plain
        network = getattr(self.network, "apply_rows", self.network)
        learned = ops.astype(network(in_type_of(self.network, plain)), plain.dtype)
        xp = ops.namespace(plain)
        return xp.concat([learned, plain], axis=-1) if self.skip else learned


class Embedded(Bijection):
    """A bijection of rows whose context comes from `encoder(context)`."""

    encoder: Any
    bijection: Bijection
    event_ndims = 1

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.push(x, self.encoder(context))

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.pull(y, self.encoder(context))

    @property
    def context_size(self) -> int:
        return int(self.encoder.inputs)

    @property
    def codomain(self) -> Interval:
        return self.bijection.codomain

    def forward_shape(self, shape: Shape) -> Shape:
        return self.bijection.forward_shape(shape)


class Encoders(Module):
    """Several encoders of one context, whose results are joined."""

    each: tuple[Encoder, ...]


class EncodedPart(Module):
    """Stands in for an encoder that has already run: its part of the joined results."""

    start: int
    stop: int
    inputs: int

    def __call__(self, joined: Array) -> Array:
        return joined[..., self.start : self.stop]


def embed_once(module: M, context: Array | None) -> tuple[M, Array | None]:
    """Carry out `Distribution.embed`, for a module whose layers are all `Embedded`."""
    if context is None or (parts := taken_apart(module)) is None:
        return module, context
    encoders, rest = parts
    return rest, run(_encode, encoders, (context, None), tuple(context.shape[:-1]))[0]


@remembered
def taken_apart(module: M) -> tuple[Encoders, M] | None:
    """A module's encoders and the rest of it, or None if they hold no network."""
    found = {path: node for path, node in walk(module) if isinstance(node, Encoder)}
    if all(encoder.network is None for encoder in found.values()):
        return None
    shares, start = {}, 0
    total = sum(encoder.outputs for encoder in found.values())
    for path, encoder in found.items():
        shares[path] = EncodedPart(start, start + encoder.outputs, total)
        start += encoder.outputs
    rest = substitute(module, lambda path, node: shares.get(path, node))
    return Encoders(tuple(found.values())), rest


def _encode(encoders: Encoders, context: Array, _: None) -> tuple[Array]:
    """A flaw of the context passes on to the result, but reaches no gradient."""
    xp, (context, flaw) = ops.namespace(context), made_finite(context, 1)
    joined = xp.concat([encoder(context) for encoder in encoders.each], axis=-1)
    return (joined + flaw[..., None],)
