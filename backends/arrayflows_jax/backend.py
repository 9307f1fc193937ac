"""JAX as a backend."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program, Random
from arrayflows.backend.group import Group
from arrayflows.backend.protocol import ADAM_DECAYS, ADAM_EPSILON
from arrayflows_jax import kernels, pytrees
from arrayflows_jax.convolution import convolve
from arrayflows_jax.random import JaxRandom
from arrayflows_jax.rows import adopt, join_rows, map_rows
from arrayflows_jax.tracing import is_tracing
from arrayflows_numpy.backend import stand_in
from arrayflows_numpy.threads import cores


@cache
def devices() -> dict[str, Any]:
    """This process's devices by name, the default one first."""
    found = {}
    for device in (*jax.local_devices(), *jax.local_devices(backend="cpu")):
        kind = "cuda" if device.platform == "gpu" else device.platform
        index = jax.local_devices(backend=device.platform).index(device)
        found["cpu" if (kind, index) == ("cpu", 0) else f"{kind}:{index}"] = device
    return found


@cache
def _device_name(sharding: Any) -> str | None:
    used = sharding.device_set
    return next((name for name, device in devices().items() if used == {device}), None)


class JaxBackend(Backend):
    """Gradients from `jax.grad`, Adam from optax, and every public call under `jit`."""

    name, version = "jax", jax.__version__
    xp = jnp
    array_types = (jax.Array, jax.core.Tracer)

    def asarray(self, x: Array, device: str | None = None) -> Array:
        if isinstance(x, np.ndarray | np.generic):
            x = np.array(x)  # JAX may share host memory, which its owner could change
        return jax.device_put(x, device and devices()[device])

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x)

    def devices(self) -> list[str]:
        return list(devices())

    def device_of(self, x: Array) -> str | None:
        if isinstance(x, jax.core.Tracer | np.ndarray):
            return None
        return _device_name(x.sharding)

    def has_float64(self) -> bool:
        return bool(jax.enable_x64.value)

    def constant(self, values: tuple[int, ...], like: Array) -> Array:
        return np.asarray(values)

    def scalar(self, value: float, like: Array) -> Array:
        return np.asarray(value, like.dtype)

    def random(self, rng: Any, device: str | None) -> Random:
        return JaxRandom(rng, device and devices()[device])

    def value_and_grad(
        self, function: Callable[[list[Array]], Array], arrays: list[Array]
    ) -> tuple[Array, list[Array]]:
        value, pull_back = jax.vjp(function, arrays)
        return value, pull_back(jnp.ones_like(value))[0]

    def adam(
        self,
        weights: Array,
        gradient: Array,
        mean: Array,
        square: Array,
        count: Array,
        learning_rate: Array,
        factor: Array,
    ) -> tuple[Array, Array, Array]:
        import optax  # slow to import, and only training needs it

        state = optax.ScaleByAdamState(jnp.astype(count - 1, jnp.int32), mean, square)
        direction, state = optax.scale_by_adam(*ADAM_DECAYS, ADAM_EPSILON).update(
            ops.scaled(gradient, factor), state
        )
        return weights - learning_rate * direction, state.mu, state.nu

    def group(self, device: str | None) -> Group:
        from arrayflows_jax.distributed import join

        return join(device)

    def stop_gradient(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        return is_tracing()

    def stand_in(self) -> Backend | None:
        return stand_in(cores) if jax.sharding.get_abstract_mesh().empty else None

    def adopt(self, arrays: Sequence[np.ndarray]) -> tuple[Array, ...]:
        return tuple([adopt(x, devices()["cpu"]) for x in arrays])

    def compile(self, program: Program) -> Program:
        return jax.jit(program)

    def is_compiled(self, function: Callable[..., Any]) -> bool:
        return isinstance(function, jax.stages.Wrapped)

    def map_rows(
        self,
        program: Program,
        fixed: tuple[Array, ...],
        inputs: Sequence[Array | None],
        width: int,
    ) -> tuple[Array, ...]:
        return map_rows(program, fixed, inputs, width)

    def join_rows(
        self, blocks: Iterable[tuple[Array, ...]], rows: int
    ) -> tuple[Array, ...]:
        return join_rows(blocks, rows)

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        return kernels.elementwise(function, tuple(operands), tuple(stacked), options)

    def scan(
        self, step: Callable[..., Any], state: Any, count: int, arrays: Sequence[Array]
    ) -> Any:
        parts = [x.reshape(count, len(x) // count, *x.shape[1:]) for x in arrays]
        items = jnp.arange(count, dtype=jnp.int32), *parts
        return jax.lax.scan(lambda old, each: (step(old, *each), None), state, items)[0]

    def write_rows(self, matrix: Array, rows: Array, start: Any) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(
            matrix, rows, start, 0, allow_negative_indices=False
        )

    def register_module(self, cls: type) -> None:
        pytrees.register(cls)

    def leaves_of(self, thing: Any) -> list[Any]:
        return jax.tree.leaves(thing)

    def ndtr(self, x: Array) -> Array:
        return jax.scipy.special.ndtr(x)

    def ndtri(self, p: Array) -> Array:
        return jax.scipy.special.ndtri(p)

    def gammaln(self, x: Array) -> Array:
        return jax.scipy.special.gammaln(x)

    def solve_triangular(self, matrix: Array, columns: Array, lower: bool) -> Array:
        batch = jnp.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
        matrix, columns = [
            jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (matrix, columns)
        ]
        return jax.lax.linalg.triangular_solve(
            matrix, columns, left_side=True, lower=lower
        )

    def precise_matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def convolve(
        self, weight: Array, images: Array, bias: Array, rectify: bool = False
    ) -> Array:
        return convolve(self, weight, images, bias, rectify)

    def permute(self, x: Array, order: tuple[int, ...]) -> Array:
        return x.at[np.asarray(order)].get(
            unique_indices=True, mode="promise_in_bounds"
        )

    def split(self, x: Array, sizes: tuple[int, ...]) -> Sequence[Array]:
        return jax.lax.split(x, sizes)

    def relu(self, x: Array) -> Array:
        return jax.nn.relu(x)

    def sigmoid(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)
