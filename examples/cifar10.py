"""Train Real NVP on CIFAR-10 in the configuration of Dinh et al. 2016.

    python examples/cifar10.py cifar-10-batches-bin --backend torch --device cuda
    torchrun --standalone --nproc-per-node 4 examples/cifar10.py cifar-10-batches-bin

The data is your own copy: the folder of the binary version, or an .npz file with uint8
arrays `train` and `test`. Run the same command again to resume from the checkpoint.

The sizes, the flips, the L2 penalty and Adam's peak rate are the paper's. ActNorm takes
the place of its batch and weight normalisation. The paper reports 3.49 bits per
dimension after a long run on GPUs; this script has not been run for that long.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import arrayflows as af


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The training and test images, as (images, 32, 32, 3)."""
    if not path.is_dir():
        with np.load(path) as arrays:
            return arrays["train"], arrays["test"]

    def images(*names: str) -> np.ndarray:
        # A record is a label, and then the red, green and blue planes.
        data = np.concatenate([np.fromfile(path / name, np.uint8) for name in names])
        return np.moveaxis(data.reshape(-1, 3073)[:, 1:].reshape(-1, 3, 32, 32), 1, -1)

    batches = [f"data_batch_{number}.bin" for number in range(1, 6)]
    return images(*batches), images("test_batch.bin")


# torchrun sets these. One process trains alone.
rank, processes = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
own_gpu = f"cuda:{os.environ['LOCAL_RANK']}" if processes > 1 else None

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("data", type=Path)
parser.add_argument("--backend", default="torch")
parser.add_argument("--device", default=own_gpu)
parser.add_argument("--blocks", type=int, default=8)
parser.add_argument("--hidden", type=int, default=64)
parser.add_argument("--epochs", type=int, default=300)
parser.add_argument("--seconds", type=float, help="stop after so long, to resume later")
parser.add_argument("--checkpoint", type=Path, default="cifar10.checkpoint")
parser.add_argument("--output", type=Path, default="cifar10.safetensors")
options = parser.parse_args()

train, test = read(options.data)
flow = af.ImageRealNVP(
    (32, 32, 3),
    scales=2,
    blocks=options.blocks,
    hidden=options.hidden,
    backend=options.backend,
    device=options.device,
)
flow, history = af.fit(
    flow,
    train[rank::processes],
    batch_size=64,
    learning_rate=1e-3,
    l2=5e-5,
    epochs=options.epochs,
    flip=True,
    time_limit=options.seconds,
    checkpoint=options.checkpoint,
    distributed=processes > 1,
)
if rank == 0:
    af.save(flow, options.output)
    print(
        f"{af.bits_per_dim(flow, test):.3f} bits per dimension on {len(test):,} test "
        f"images, after {history.steps:,} steps; stopped by {history.stopped}"
    )
