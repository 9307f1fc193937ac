"""Evaluating a masked network on features that its own outputs determine.

Each unit is computed once, as soon as the features that it sees are known, so all
the stages together cost about one pass. What earlier runs give to a run is one
matrix product; only what its own stages give each other is left to a loop.
"""

from collections.abc import Callable
from itertools import pairwise

from arrayflows import ops
from arrayflows.backend import Array, backend_of
from arrayflows.networks.activations import ACTIVATIONS
from arrayflows.networks.masked import MaskedMLP
from arrayflows.networks.mlp import Dense
from arrayflows.networks.stages import Run

# From a stage's outputs, (outputs, n, rows), and its part of what was given,
# (n, rows), to its features and a score for each, both (n, rows).
Reveal = Callable[[Array, Array], tuple[Array, Array]]


def solve(
    network: MaskedMLP, reveal: Reveal, given: Array, context: Array | None
) -> tuple[Array, Array]:
    """Reveal the features stage by stage. Return them, and each row's total score.

    `given` has shape `(features, rows)`, and a context `(context, rows)`.
    """
    xp, stages = ops.namespace(given), network.stages
    # At each level, the inputs or units that are known so far.
    known = [[] if context is None else [context], *[[] for _ in network.layers]]
    scores = []
    for head, (start, stop) in zip(network.heads, pairwise(network.edges), strict=True):
        for run in stages.runs(start, stop):
            known = [[xp.concat(parts)] if parts[1:] else parts for parts in known]
            layers = _layers_of(network, head, start, run)
            part = given[stages.before(0, run.start) : stages.before(0, run.stop), :]
            score, *found = _solve_run(network, reveal, run, layers, known, part)
            known = [
                [*parts, new] if new.shape[0] else parts
                for parts, new in zip(known, found, strict=True)
            ]
            scores.append(score)
    features = xp.concat(known[0])[network.context_size :, :]
    return features, xp.sum(xp.concat(scores), axis=0)


def _layers_of(network: MaskedMLP, head: Dense, start: int, run: Run) -> list[Dense]:
    """The rows of each layer that belong to a run, stage by stage."""
    xp, stages, layers = ops.namespace(head.weight), network.stages, []
    for level, layer in enumerate(network.layers, 1):
        first, last = [stages.before(level, stage) for stage in run]
        layers.append(Dense(layer.weight[first:last, :], layer.bias[first:last]))

    outputs, count = network.outputs, run.stop - run.start
    first, last = [stages.before(0, stage) - stages.before(0, start) for stage in run]

    def by_stage(x: Array) -> Array:
        rest = tuple(x.shape[1:])
        x = xp.reshape(x, (outputs, x.shape[0] // outputs, *rest))[:, first:last, ...]
        x = xp.reshape(x, (outputs, count, (last - first) // count, *rest))
        x = xp.permute_dims(x, (1, 0, *range(2, x.ndim)))
        return xp.reshape(x, (outputs * (last - first), *rest))

    return [*layers, Dense(by_stage(head.weight), by_stage(head.bias))]


def _solve_run(
    network: MaskedMLP,
    reveal: Reveal,
    run: Run,
    layers: list[Dense],
    known: list[list[Array]],
    given: Array,
) -> tuple[Array, ...]:
    """Return a run's scores, then its features, then its units in each layer."""
    backend, xp, stages = backend_of(given), ops.namespace(given), network.stages
    activation, depth = ACTIVATIONS[network.activation], len(network.layers)
    rows, sizes = given.shape[1], [level[run.start] for level in stages.sizes]
    sums, weights, scales = [], [], []
    for level, (layer, earlier) in enumerate(zip(layers, known, strict=True)):
        first, last = [stages.visible(level, stage) for stage in run]
        if earlier:
            sums.append(backend.dense(layer.weight[:, :first], earlier[0], layer.bias))
        else:
            sums.append(xp.broadcast_to(layer.bias[:, None], (*layer.bias.shape, rows)))
        weights.append(layer.weight[:, first:last])
        if network.dropout and level < depth:
            first, last = [stages.before(level + 1, stage) for stage in run]
            scales.append(network.dropout.scales(level, given)[first:last, :])

    # No mask is needed: what a stage must not see is still zero, or not there at all.
    def step(
        state: tuple[Array, ...], index: Array, *parts: Array
    ) -> tuple[Array, ...]:
        (score, *found), (given, *rest) = state, parts
        sums, weights, scales = [rest[i * (depth + 1) :] for i in range(3)]

        def total(level: int) -> Array:
            weight, width = weights[level], found[level].shape[0]
            weight = weight if weight.shape[1] == width else weight[:, :width]
            return sums[level] + weight @ found[level]

        def note(level: int, new: Array) -> None:
            found[level] = backend.write_rows(found[level], new, index * sizes[level])

        below = None
        for level in range(depth if sizes[-1] else 0):
            units = activation(total(level))
            units = units * scales[level] if scales else units
            below = below + units if network.residual and level else units
            note(level + 1, below)
        table = xp.reshape(total(depth), (network.outputs, sizes[0], rows))
        features, gain = reveal(table, given)
        note(0, features)
        return score + gain, *found

    shapes = [given[: sizes[0], :], given, *sums[:depth]]
    state = tuple([xp.zeros_like(x) for x in shapes])
    arrays = [given, *sums, *weights, *scales]
    return backend.scan(step, state, run.stop - run.start, arrays)
