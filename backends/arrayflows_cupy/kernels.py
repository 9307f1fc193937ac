"""Kernels for the few CuPy calls that a graph cannot hold, or that are slow to seed.

They need only a `Runtime`, so they can be checked without a GPU.
"""

import math
from collections.abc import Sequence

from arrayflows.backend import Array
from arrayflows.backend.transfer import dtype_name
from arrayflows.fusion.cuda.elementwise import broadcast_strides
from arrayflows.fusion.cuda.runtime import Runtime, blocks_for, kernel_source

PIECES = 64

# Each piece has four words: its target, its source, its length in 32-bit units, and
# the number of the block after its last.
COPY = kernel_source(
    "float32",
    4 * PIECES,
    "",
    """\
  int piece = 0;
  while (blockIdx.x >= words.at[4 * piece + 3]) piece++;
  const word i = (words.at[4 * piece + 3] - 1 - blockIdx.x) * THREADS + threadIdx.x;
  if (i < words.at[4 * piece + 2])
    ((int*)words.at[4 * piece])[i] = ((const int*)words.at[4 * piece + 1])[i];""",
)

# One thread substitutes down one column. The words are three sizes, the result's
# address, each operand's address and strides, and whether the matrix is lower.
SOLVE = {
    dtype: kernel_source(
        dtype,
        13,
        "",
        """\
  const word *at = words.at, n = at[1], columns = at[2];
  const word index = word(blockIdx.x) * THREADS + threadIdx.x;
  const word batch = index / columns, column = index % columns;
  if (batch >= at[0]) return;
  real* x = (real*)at[3] + batch * n * columns + column;
  const real* a = (const real*)at[4] + batch * at[5];
  const real* b = (const real*)at[8] + batch * at[9] + column * at[11];
  for (word step = 0; step < n; step++) {
    const word i = at[12] ? step : n - 1 - step, first = at[12] ? 0 : i + 1;
    real rest = b[i * at[10]];
    for (word j = first; j < first + step; j++)
      rest -= a[i * at[6] + j * at[7]] * x[j * columns];
    x[i * columns] = rest / a[i * (at[6] + at[7])];
  }""",
    )
    for dtype in ("float32", "float64")
}

# SplitMix64 (Steele, Lea and Flood 2014), whose n-th number needs no earlier one. The
# words are the result's address and size, the seed, the numbers drawn so far, and
# whether to draw normals.
DRAW = {
    dtype: kernel_source(
        dtype,
        5,
        """\
__device__ unsigned long long mix(unsigned long long z) {
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}""",
        f"""\
  const word i = word(blockIdx.x) * THREADS + threadIdx.x;
  if (i >= words.at[1]) return;
  const auto bits = mix(mix(words.at[2]) + (words.at[3] + i + 1) * 0x9E3779B97F4A7C15);
  ((real*)words.at[0])[i] = words.at[4]
    ? normcdfinv(((bits >> 12) + 0.5) / {2.0**52})
    : (bits >> {64 - digits}) / {2.0**digits};""",
    )
    for dtype, digits in (("float32", 24), ("float64", 53))
}


def copy_all(
    runtime: Runtime, targets: Sequence[Array], sources: Sequence[Array]
) -> None:
    """Copy arrays to others of their shape and type, most of them in one launch."""
    alike = []
    for target, source in zip(targets, sources, strict=True):
        if (
            target.flags.forc
            and target.strides == source.strides
            and target.itemsize % 4 == 0
        ):
            alike.append((target, source))
        else:
            target[...] = source
    for first in range(0, len(alike), PIECES):
        words, blocks = [0] * (4 * PIECES), 0
        for i, (target, source) in enumerate(alike[first : first + PIECES]):
            length = target.nbytes // 4
            blocks += blocks_for(length)
            addresses = runtime.address(target), runtime.address(source)
            words[4 * i : 4 * i + 4] = *addresses, length, blocks
        if blocks:
            runtime.launch(COPY, blocks, words, targets[0])


def substitute(runtime: Runtime, matrix: Array, columns: Array, lower: bool) -> Array:
    """Solve a stack of triangular systems; both operands have three axes."""
    result = runtime.empty(columns.shape, columns)
    words = [*columns.shape, runtime.address(result)]
    for x in (matrix, columns):
        words += runtime.address(x), *broadcast_strides(runtime, x)
    if result.size:
        blocks = blocks_for(math.prod(columns.shape[::2]))
        runtime.launch(SOLVE[dtype_name(result)], blocks, [*words, lower], result)
    return result


def draw(runtime: Runtime, result: Array, seed: int, start: int, normal: bool) -> None:
    """Fill an array with the numbers of a seed's stream, from the `start`-th on."""
    signed = (seed + 2**63) % 2**64 - 2**63
    words = runtime.address(result), result.size, signed, start, normal
    if result.size:
        runtime.launch(DRAW[dtype_name(result)], blocks_for(result.size), words, result)
