"""Sharing a fit among processes, through torch.distributed."""

import atexit
import os
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist

from arrayflows.backend import Array, Program, get_backend
from arrayflows.backend.group import Group


@dataclass(frozen=True)
class TorchGroup(Group):
    """torch's default process group, with one device for each process."""

    device: str = "cpu"

    def gather_bytes(self, data: np.ndarray) -> np.ndarray:
        own = self.backend.asarray(data, self.device)
        parts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(parts, own)
        return self.backend.to_numpy(torch.stack(parts))

    def compile(self, program: Program, shared: int) -> Program:
        return program  # a recording of it would leave out gloo's collectives

    def sum(self, x: Array) -> Array:
        dist.all_reduce(x)
        return x


def join(device: str | None) -> Group:
    """Use the default process group, and start it if only the launcher has run."""
    device = device or "cpu"
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise RuntimeError(
                "distributed=True needs a process group. Launch with torchrun, or "
                "call torch.distributed.init_process_group first."
            )
        if device.startswith("cuda"):
            dist.init_process_group("nccl", device_id=torch.device(device))
        else:
            dist.init_process_group("gloo")
        atexit.register(_leave)
    return TorchGroup(
        get_backend("torch"), dist.get_rank(), dist.get_world_size(), device=device
    )


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
