"""What the JAX peers share: the three kinds of work, each under ``jax.jit``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import optax

from .. import frameworks
from ..cases import Case
from ..timing import Job


def job(
    case: Case,
    parameters: Any,
    log_prob: Callable[[Any, jax.Array], jax.Array],
    sample: Callable[[Any, jax.Array, int], jax.Array],
) -> Job:
    """Prepare the case for a flow given as functions of its parameters."""
    # A flat list is the cheapest argument for a jitted function.
    leaves, structure = jax.tree.flatten(parameters)
    leaves = jax.device_put(leaves, jax.devices(case.device)[0])
    size = sum(leaf.size for leaf in leaves)
    wait = jax.block_until_ready

    @jax.jit
    def draw(leaves: list[jax.Array], key: jax.Array) -> jax.Array:
        return sample(structure.unflatten(leaves), key, case.rows)

    def evaluate(leaves: list[jax.Array], x: jax.Array) -> jax.Array:
        return log_prob(structure.unflatten(leaves), x)

    if case.work == "sample":
        return Job(partial(draw, leaves, jax.random.key(0)), wait, size)
    x = frameworks.from_numpy("jax", case.data(), case.device)
    if case.work == "log_prob":
        return Job(partial(jax.jit(evaluate), leaves, x), wait, size)

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))
    state = jax.device_put((leaves, optimizer.init(leaves)), x.device)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        leaves, moments = state
        loss, gradients = jax.value_and_grad(lambda p: -evaluate(p, x).mean())(leaves)
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(leaves, changes), moments), loss

    def step() -> object:
        nonlocal state
        state, loss = update(state, x)
        return state, loss

    return Job(step, wait, size, pipelined=True)
