"""A matrix product that ends in a traced kernel, such as a bias and an activation.

cuBLAS would leave those to a second launch and a second pass over memory, and CuPy
does not let a CUDA graph call it. These products never use reduced precision.
"""

from functools import lru_cache
from typing import NamedTuple

from arrayflows.backend import Array
from arrayflows.backend.transfer import dtype_name
from arrayflows.fusion.cuda.elementwise import broadcast_strides, scalar_function
from arrayflows.fusion.cuda.runtime import Runtime, blocks_for, kernel_source
from arrayflows.fusion.trace import Kernel

# About one block for each multiprocessor of a large GPU.
ENOUGH_BLOCKS = 128


class Tile(NamedTuple):
    """How a block's threads share one tile of the result.

    Attributes:
        side: They form squares of this side. Several squares split the inner axis.
        height, width: The entries that one thread sums.
        depth: How much of the inner axis passes through shared memory at once.
    """

    side: int
    height: int
    width: int
    depth: int

    def blocks(self, rows: int, columns: int) -> int:
        """The number of tiles in a result."""
        down = blocks_for(rows, self.side * self.height)
        return down * blocks_for(columns, self.side * self.width)


_HELPERS = """
constexpr int SQUARES = THREADS / (SIDE * SIDE);
constexpr int ROWS = SIDE * HEIGHT, COLUMNS = SIDE * WIDTH;

// A strip of one factor, on its way from global memory to shared memory. A thread's
// entries lie SIDE apart in the matrix, and in runs of four here, to be read at once.
template <int EACH, bool DEEP> struct Strip {
  static constexpr int SPAN = SIDE * EACH;
  typedef real Shared[DEPTH][(EACH + 3) / 4 * 4 * SIDE + 4];
  static __device__ int place(unsigned thread, unsigned i) {
    return (i / 4 * SIDE + thread) * 4 + i % 4;
  }

  // The threads load in LINES lines of LANES, which run along the inner axis if DEEP.
  static constexpr int ALONG = DEEP ? DEPTH : SPAN, ACROSS = DEEP ? SPAN : DEPTH;
  static constexpr int LANES = ALONG & -ALONG, LINES = THREADS / LANES;
  real held[ACROSS / LINES][ALONG / LANES];

  __device__ void load(const real* x, word step, word deeper, word span, word depth) {
    const int lane = threadIdx.x % LANES, line = threadIdx.x / LANES;
    const int lanes = min(DEEP ? depth : span, word(ALONG)) - lane;
    const int lines = min(DEEP ? span : depth, word(ACROSS)) - line;
    const word along = DEEP ? deeper : step, across = DEEP ? step : deeper;
    x += lane * along + line * across;
    #pragma unroll
    for (int i = 0; i < ACROSS; i += LINES, x += LINES * across)
      #pragma unroll
      for (int j = 0; j < ALONG; j += LANES)
        held[i / LINES][j / LANES] =
            i < lines && j < lanes ? __ldg(x + j * along) : real(0);
  }
  __device__ void store(Shared& shared) {
    #pragma unroll
    for (unsigned i = 0; i < ACROSS; i += LINES)
      #pragma unroll
      for (unsigned j = 0; j < ALONG; j += LANES) {
        const unsigned lane = threadIdx.x % LANES + j;
        const unsigned line = threadIdx.x / LANES + i;
        const unsigned k = DEEP ? lane : line, n = DEEP ? line : lane;
        shared[k][place(n % SIDE, n / SIDE)] = held[i / LINES][j / LANES];
      }
  }
};
typedef Strip<HEIGHT, LEFT_DEEP> Left;
typedef Strip<WIDTH, RIGHT_DEEP> Right;

__device__ __forceinline__
void finish(const Words& words, word row, word column, real sum) {
  if (row >= words.at[0] || column >= words.at[1]) return;
  real in[1 + EXTRAS] = {sum}, out[1];
  #pragma unroll
  for (int i = 0; i < EXTRAS; i++) {
    const word* extra = words.at + 10 + 3 * i;
    in[1 + i] = __ldg((const real*)extra[0] + row * extra[1] + column * extra[2]);
  }
  apply(in, out);
  ((real*)words.at[3])[row * words.at[1] + column] = out[0];
}
"""

_BODY = """\
  __shared__ __align__(16) union {
    struct { Left::Shared left; Right::Shared right; } strips;
    real sums[SQUARES > 1 ? SQUARES * ROWS * COLUMNS : 1];
  } shared;
  const word rows = words.at[0], columns = words.at[1], depth = words.at[2];
  const word *a = words.at + 4, *b = words.at + 7;
  // Tiles above one another run together, so that the right factor is read once.
  const unsigned down = (rows + ROWS - 1) / ROWS;
  const word top = word(blockIdx.x % down) * ROWS;
  const word first = word(blockIdx.x / down) * COLUMNS;
  const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE % SIDE;
  const int square = SQUARES > 1 ? threadIdx.x / (SIDE * SIDE) : 0;

  Left left;
  Right right;
  real sums[HEIGHT][WIDTH] = {};
  const auto fetch = [&](word done) {
    const real* from = (const real*)a[0] + top * a[1] + done * a[2];
    left.load(from, LEFT_STEPS, rows - top, depth - done);
    from = (const real*)b[0] + first * b[2] + done * b[1];
    right.load(from, RIGHT_STEPS, columns - first, depth - done);
  };
  fetch(0);
  for (word done = 0; done < depth; done += DEPTH) {
    left.store(shared.strips.left);
    right.store(shared.strips.right);
    __syncthreads();
    fetch(done + DEPTH);  // arrives while these strips are multiplied
    #pragma unroll
    for (int turn = 0; turn < DEPTH / SQUARES; turn++) {
      const int k = turn * SQUARES + square;
      #pragma unroll
      for (int i = 0; i < HEIGHT; i++)
        #pragma unroll
        for (int j = 0; j < WIDTH; j++)
          sums[i][j] += shared.strips.left[k][Left::place(y, i)]
                      * shared.strips.right[k][Right::place(x, j)];
    }
    __syncthreads();
  }

  #pragma unroll
  for (int i = 0; i < HEIGHT; i++)
    #pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const int row = i * SIDE + y, column = j * SIDE + x;
      if (SQUARES == 1) finish(words, top + row, first + column, sums[i][j]);
      else shared.sums[(row * SQUARES + square) * COLUMNS + column] = sums[i][j];
    }
  if (SQUARES == 1) return;
  __syncthreads();
  for (int i = threadIdx.x; i < ROWS * COLUMNS; i += THREADS) {
    const int row = i / COLUMNS, column = i % COLUMNS;
    real sum = 0;
    for (int s = 0; s < SQUARES; s++)
      sum += shared.sums[(row * SQUARES + s) * COLUMNS + column];
    finish(words, top + row, first + column, sum);
  }"""

_UNCHANGED = "__device__ void apply(const real* in, real* out) { out[0] = in[0]; }"


def choose_tile(rows: int, columns: int, dtype: str) -> Tile:
    """The largest tile that still gives the whole GPU work."""
    tiles = [Tile(16, 4, 4, 16), Tile(8, 4, 4, 64), Tile(4, 4, 4, 64)]
    if dtype == "float32":
        # Of the tall tiles, that which wastes the fewest rows.
        height = min(range(8, 3, -1), key=lambda h: blocks_for(rows, 16 * h) * (h + 1))
        tiles = [Tile(16, height, 8, 16), *tiles[:2], Tile(4, 4, 4, 128)]
    return next(
        (t for t in tiles if t.blocks(rows, columns) >= ENOUGH_BLOCKS), tiles[-1]
    )


@lru_cache(maxsize=256)
def source(
    kernel: Kernel | None, dtype: str, tile: Tile, left_unit: int, right_unit: int
) -> str:
    """The product, then `kernel` of each entry and of some extra matrices.

    Its words are the three sizes, the result's address, and each matrix's address and
    strides. A `unit` is the axis of a factor that has stride one, or −1.
    """
    extras = len(kernel.inputs) - 1 if kernel else 0
    left = ["1" if axis == left_unit else f"a[{axis + 1}]" for axis in (0, 1)]
    right = ["1" if axis == right_unit else f"b[{axis + 1}]" for axis in (1, 0)]
    settings = {
        **{name.upper(): size for name, size in tile._asdict().items()},
        "EXTRAS": extras,
        "LEFT_DEEP": int(left_unit == 1),
        "RIGHT_DEEP": int(right_unit == 0),
        "LEFT_STEPS": ", ".join(left),
        "RIGHT_STEPS": ", ".join(right),
    }
    defines = "".join(f"#define {name} {value}\n" for name, value in settings.items())
    helpers = defines + (scalar_function(kernel) if kernel else _UNCHANGED) + _HELPERS
    return kernel_source(dtype, 10 + 3 * extras, helpers, _BODY, bounds=2)


class Product:
    """Computes `(kernel(a @ b, *extras),)`, for matrices of one floating type."""

    def __init__(self, runtime: Runtime, kernel: Kernel | None = None) -> None:
        self.runtime, self.kernel = runtime, kernel

    def __call__(self, a: Array, b: Array, *extras: Array) -> tuple[Array]:
        runtime, dtype = self.runtime, dtype_name(a)
        (rows, depth), (inner, columns) = a.shape, b.shape
        if depth != inner:
            raise ValueError(
                f"Cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}."
            )
        result = runtime.empty((rows, columns), a)
        if rows and columns:
            words = [rows, columns, depth, runtime.address(result)]
            for x in (a, b, *extras):
                words += runtime.address(x), *broadcast_strides(runtime, x)
            tile = choose_tile(rows, columns, dtype)
            units = [s.index(1) if 1 in s else -1 for s in (words[5:7], words[8:10])]
            code = source(self.kernel, dtype, tile, *units)
            runtime.launch(code, tile.blocks(rows, columns), words, a)
        return (result,)
