"""Fit one flow in several processes, each of which holds a shard of the data.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py

With GPUs, each process takes one. docs/distributed.md covers more machines, and JAX.
"""

import os

import numpy as np
import torch

import arrayflows as af

rank = int(os.environ["RANK"])
device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"

# This process's shard: points round a ring. Shards may differ in length.
rng = np.random.default_rng(rank)
angle = rng.uniform(0, 2 * np.pi, 4000 + 1000 * rank)
radius = rng.normal(2.0, 0.2, len(angle))
shard = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)

flow = af.NSF(2, layers=4, hidden=(32, 32), backend="torch", device=device)
flow, history = af.fit(flow, shard, epochs=10, distributed=True)

print(f"Process {rank}: held-out loss {min(history.validation):.6f}")
if rank == 0:
    af.save(flow, "ring.safetensors")
