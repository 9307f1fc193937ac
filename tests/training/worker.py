"""One process of a test: python worker.py JOB BACKEND FOLDER [RANK PORT]."""

import os
import signal
import socket
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from small import fit, small_flow, table, weights_of

X, CONTEXT, WEIGHTS = table(101), table(101, 1), np.arange(1.0, 102)
HELD = table(50, 2), table(50, 3)
SHARDS = slice(0, 30), slice(30, None)


def step(rows=slice(None), **options):
    """Three steps, each on all the rows."""
    return fit(
        small_flow(2, dtype="float64"),
        X[rows],
        context=CONTEXT[rows],
        weights=WEIGHTS[rows],
        **{"epochs": 3, "learning_rate": 0.05, "validation": 0} | options,
    )


def long_fit(at_step=None, action=None, rows=slice(None), **options):
    """Thirty epochs of several steps, with an action before one of those."""

    def rate(step):
        if step == at_step:
            action()
        return 0.02 / (1 + step / 20)

    defaults = {"epochs": 30, "batch_size": 32, "validation": 0.2}
    return step(rows, learning_rate=rate, **defaults | options)


def send(number):
    return lambda: os.kill(os.getpid(), number)


def join(backend, rank, port):
    """Meet the other process on the loopback interface."""
    if backend == "jax":
        import jax
        from jaxlib import _jax

        # JAX has no setting for the interface that gloo uses.
        _jax.make_gloo_tcp_collectives = partial(
            _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
        )
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            2,
            rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=10,
            shutdown_timeout_seconds=10,
        )
        return None
    from torch.distributed import TCPStore

    # Do as torchrun does: set these, and keep a store for the workers to meet at.
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    os.environ.update(MASTER_PORT=port, TORCHELASTIC_USE_AGENT_STORE="True")
    if rank:
        return None
    address = "127.0.0.1", int(port)
    listener = socket.create_server(address).detach()
    return TCPStore(*address, is_master=True, master_listen_fd=listener)


def pair(backend, folder, rank, port):
    rank = int(rank)
    _store = join(backend, rank, port)
    own = {"rows": SHARDS[rank], "distributed": True}

    def record(name, result):
        flow, history = result
        np.savez(
            folder / f"{name}{rank}", weights=weights_of(flow), **history._asdict()
        )

    held = tuple(x[SHARDS[rank]] for x in HELD)
    record("step", step(validation=held, **own))
    record("early", step(validation=held, epochs=500, patience=2, **own))
    record("unbroken", long_fit(**own))
    saved = {"checkpoint": folder / "checkpoint", **own}
    with warnings.catch_warnings(action="ignore"):
        record(
            "interrupted", long_fit(10 if rank else None, send(signal.SIGINT), **saved)
        )
    record("resumed", long_fit(**saved))
    record("late", long_fit(time_limit=1e-9 if rank else None, **own))
    for name, mistake in [
        ("data", {"rows": slice(0, 99 * rank)}),
        ("settings", {"epochs": 1 + rank}),
    ]:
        try:
            step(**own | mistake)
        except (ValueError, RuntimeError) as error:
            (folder / f"{name}{rank}.txt").write_text(str(error))
    long_fit(10 if rank else None, send(signal.SIGKILL), **own)


def killed(backend, folder):
    long_fit(40, send(signal.SIGKILL), checkpoint=folder / "checkpoint")


if __name__ == "__main__":
    job, backend, folder, *rest = sys.argv[1:]
    {"pair": pair, "killed": killed}[job](backend, Path(folder), *rest)
