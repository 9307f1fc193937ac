"""What the JAX peers share: the kinds of work, each under ``jax.jit``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import optax

from .. import frameworks
from ..cases import Case, target
from ..timing import Job


def job(
    case: Case,
    parameters: Any,
    log_prob: Callable[[Any, jax.Array, Any], jax.Array],
    sample: Callable[[Any, jax.Array, int, Any], jax.Array],
    scored: Callable[[Any, jax.Array, int, Any], Any],
) -> Job:
    """Prepare the case for a flow given as functions of its parameters and a context.

    ``scored`` gives draws and their log-densities.
    """
    # A flat list is the cheapest argument for a jitted function.
    leaves, structure = jax.tree.flatten(parameters)
    leaves = jax.device_put(leaves, jax.devices(case.device)[0])
    size = sum(leaf.size for leaf in leaves)
    wait, key = jax.block_until_ready, jax.random.key(0)
    context = frameworks.from_numpy("jax", case.context(), case.device)

    def draw(leaves: list[jax.Array], key: jax.Array, context: Any) -> jax.Array:
        return sample(structure.unflatten(leaves), key, case.rows, context)

    def evaluate(leaves: list[jax.Array], x: jax.Array, context: Any) -> jax.Array:
        return log_prob(structure.unflatten(leaves), x, context)

    if case.work == "sample":
        return Job(partial(jax.jit(draw), leaves, key, context), wait, size)
    x = frameworks.from_numpy("jax", case.data(), case.device)
    if case.work == "log_prob":
        return Job(partial(jax.jit(evaluate), leaves, x, context), wait, size)

    def loss(leaves: list[jax.Array], x: jax.Array, key: Any, context: Any) -> Any:
        if case.work == "step":
            return -evaluate(leaves, x, context).mean()
        draws, log_q = scored(structure.unflatten(leaves), key, case.rows, context)
        return (log_q - target(draws)).mean()

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))
    state = jax.device_put((leaves, optimizer.init(leaves)), x.device)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, *batch: Any) -> tuple[Any, jax.Array]:
        leaves, moments = state
        value, gradients = jax.value_and_grad(loss)(leaves, *batch)
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(leaves, changes), moments), value

    def step() -> object:
        nonlocal state
        state, value = update(state, x, key, context)
        return state, value

    return Job(step, wait, size, pipelined=True)
