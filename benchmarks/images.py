"""Time Glow's training step against normflows', and race the two on real images."""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import frameworks, report
from .contenders import BACKENDS
from .processes import in_fresh_process
from .timing import Job, interleave

SCALES, STEPS, HIDDEN, BATCH = 2, 8, 64, 64
STEPS_IN_A_FIT = 8
TEST_IMAGES = 1000


def run(options: Namespace) -> None:
    """Print the step times, and with `--seconds` the scores, for each file."""
    print(f"Glow has {SCALES} scales of {STEPS} steps, and {HIDDEN} channels.\n")
    options.only = options.only or [*BACKENDS[options.device], "normflows"]
    if options.seconds:
        _race(options)
    else:
        _time_steps(options)


def _time_steps(options: Namespace) -> None:
    print(f"A step has {BATCH} images. For arrayflows, it is a share of a `fit`.\n")
    report.heading(
        "Images", "Contender", "Parameters", "Step (ms)", "Spread", "Against normflows"
    )
    for path in options.files:
        images = _read(path, "train")[: STEPS_IN_A_FIT * BATCH]
        builders = {
            name: partial(_peer_job, images, options.device)
            if name == "normflows"
            else partial(_our_job, images, options.device, name)
            for name in options.only
        }
        timings = interleave(builders, options.rounds, pause=0.15)
        peer = timings.get("normflows")
        for name, timing in timings.items():
            if timing.failure:
                report.row(path.stem, name, "", timing.failure, "", "")
                continue
            compared = peer and peer is not timing and not peer.failure
            report.row(
                *(path.stem, name, f"{timing.parameters:,}"),
                *(report.figure(1000 * timing.best), f"+{timing.spread:.0%}"),
                f"{peer.best / timing.best:.2f}×" if compared else "",
            )


def _race(options: Namespace) -> None:
    print(
        f"arrayflows has the defaults of `fit`, compilation included. normflows has "
        f"twice the time, Adam at 1e-3 and batches of {BATCH}. Both are scored on the "
        f"first {TEST_IMAGES:,} test images.\n"
    )
    report.heading("Images", "Contender", "Seconds", "Steps", "Test bits per dimension")
    for path in options.files:
        for name in options.only:
            train = _train_peer if name == "normflows" else partial(_train_ours, name)
            seconds, steps, bits = in_fresh_process(
                train, path, options.seconds, options.device
            )
            report.row(path.stem, name, f"{seconds:.0f}", f"{steps:,}", f"{bits:.3f}")


def _read(path: Path, part: str) -> np.ndarray:
    with np.load(path) as arrays:
        images = arrays[part]
    return images.reshape(*images.shape[:3], -1)


def _our_flow(images: np.ndarray, device: str, backend: str) -> Any:
    import arrayflows as af

    sizes = {"scales": SCALES, "steps": STEPS, "hidden": HIDDEN}
    return af.Glow(images.shape[1:], **sizes, backend=backend, device=device)


def _our_job(images: np.ndarray, device: str, backend: str) -> Job:
    import arrayflows as af

    fit = partial(af.fit, batch_size=BATCH, epochs=1, validation=0, progress=False)
    # A flow that was fitted before does not set its ActNorm layers again.
    flow, _ = fit(_our_flow(images, device, backend), images[:BATCH])
    return Job(
        lambda: af.parameters(fit(flow, images)[0]),
        partial(frameworks.wait, backend, device),
        sum(math.prod(x.shape) for x in af.parameters(flow).values()),
        steps=STEPS_IN_A_FIT,
    )


def _train_ours(
    backend: str, path: Path, seconds: float, device: str
) -> tuple[float, int, float]:
    import arrayflows as af

    train, test = _read(path, "train"), _read(path, "test")[:TEST_IMAGES]
    flow, start = _our_flow(train, device, backend), time.perf_counter()
    flow, history = af.fit(flow, train, time_limit=seconds, progress=False)
    return time.perf_counter() - start, history.steps, af.bits_per_dim(flow, test)


def _peer(images: np.ndarray, device: str) -> tuple[Any, Callable[[np.ndarray], Any]]:
    """normflows' Glow, and its mean of −log p over some pixels."""
    import normflows as nf
    import torch

    torch.manual_seed(0)
    _, height, width, colours = images.shape
    bases, scales = [], []
    for depth in reversed(range(SCALES)):
        channels, last = colours << depth + 2, depth == SCALES - 1
        steps = [nf.flows.GlowBlock(channels, HIDDEN) for _ in range(STEPS)]
        scales.append([*steps, nf.flows.Squeeze()])
        latent = channels >> (not last), height >> depth + 1, width >> depth + 1
        bases.append(nf.distributions.DiagGaussian(latent))
    model = nf.MultiscaleFlow(
        bases,
        scales,
        [nf.flows.Merge() for _ in range(SCALES - 1)],
        nf.transforms.Logit(1e-6 if colours == 1 else 0.05),
        class_cond=False,
    ).to(device)

    def loss(pixels: np.ndarray) -> Any:
        x = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).contiguous()
        x = (x + torch.rand(x.shape, device=device)) / 256
        return -model.log_prob(x, None).mean()

    return model, loss


def _peer_step(model: Any, loss: Any, images: np.ndarray) -> Callable[[], None]:
    import torch

    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    rng = np.random.default_rng(0)

    def step() -> None:
        value = loss(images[rng.integers(len(images), size=BATCH)])
        if value.isfinite():
            optimiser.zero_grad()
            value.backward()
            optimiser.step()

    return step


def _peer_job(images: np.ndarray, device: str) -> Job:
    model, loss = _peer(images, device)
    step = _peer_step(model, loss, images)
    return Job(
        lambda: [step() for _ in range(STEPS_IN_A_FIT)],
        partial(frameworks.wait, "torch", device),
        sum(x.numel() for x in model.parameters()),
        steps=STEPS_IN_A_FIT,
    )


def _train_peer(path: Path, seconds: float, device: str) -> tuple[float, int, float]:
    import torch

    train, test = _read(path, "train"), _read(path, "test")[:TEST_IMAGES]
    model, loss = _peer(train, device)
    step, steps, start = _peer_step(model, loss, train), 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < 2 * seconds:
        step()
        steps += 1
    with torch.no_grad():
        parts = np.array_split(test, 10)
        nats = sum(len(part) * float(loss(part)) for part in parts)
    return spent, steps, 8 + nats / (test.size * math.log(2))
