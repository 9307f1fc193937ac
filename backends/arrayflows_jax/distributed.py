"""Sharing a fit among local devices and processes, through jax.sharding."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from arrayflows.backend import Array, Program, get_backend
from arrayflows.backend.group import Group
from arrayflows_jax.backend import devices

AXIS = "rows"
ALIKE, DIVIDED = PartitionSpec(), PartitionSpec(AXIS)


@dataclass(frozen=True)
class JaxGroup(Group):
    """Every device of one kind, in all processes. `home` is the flow's own."""

    mesh: Mesh = field(kw_only=True)
    home: Any = field(kw_only=True)

    def gather_bytes(self, data: np.ndarray) -> np.ndarray:
        return np.array(multihost_utils.process_allgather(data))

    def compile(self, program: Program, shared: int) -> Program:
        # Without check_vma, gradients stay each device's own until `sum` adds them.
        mapped = jax.jit(
            jax.shard_map(
                lambda alike, rows: program(*alike, *rows),
                mesh=self.mesh,
                in_specs=(ALIKE, DIVIDED),
                out_specs=ALIKE,
                check_vma=False,
            )
        )

        def run(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
            rows = jax.tree.map(self._divide, inputs[shared:])
            return mapped((fixed, *inputs[:shared]), rows)

        return run

    def sum(self, x: Array) -> Array:
        return jax.lax.psum(x, AXIS)

    def share(self, x: Array) -> Array:
        return self._assemble([x] * self.devices, x.shape, ALIKE)

    def local(self, x: Array) -> Array:
        return jax.device_put(x.addressable_data(0), self.home)

    def _divide(self, x: Array) -> Array:
        shape = (len(x) * self.size, *x.shape[1:])
        return self._assemble(jax.numpy.split(x, self.devices), shape, DIVIDED)

    def _assemble(self, parts: list[Array], shape: Any, spec: PartitionSpec) -> Array:
        """Make one array of all processes' parts, without a visit to the host."""
        return jax.make_array_from_single_device_arrays(
            shape,
            NamedSharding(self.mesh, spec),
            jax.device_put(parts, self.mesh.local_devices),
        )


def join(device: str | None) -> Group:
    """Use every device of the same kind, in all processes that JAX has joined."""
    home = devices()[device] if device else jax.local_devices()[0]
    mesh = Mesh(np.array(jax.devices(home.platform)), (AXIS,))
    return JaxGroup(
        get_backend("jax"),
        jax.process_index(),
        jax.process_count(),
        len(mesh.local_devices),
        mesh=mesh,
        home=home,
    )
