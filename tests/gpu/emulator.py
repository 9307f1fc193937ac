"""Runs CUDA C on the host, with NumPy arrays for memory and a fibre for each thread."""

import ctypes
import hashlib
import subprocess

import numpy as np

from arrayflows.fusion.cuda.runtime import Runtime

PRELUDE = """
#include <algorithm>
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n)
#define __ldg(address) (*(address))
using std::min;
static struct { unsigned x; } blockIdx, threadIdx;
static ucontext_t scheduler, *running;
static void __syncthreads() { swapcontext(running, &scheduler); }
template <class T> T __shfl_xor_sync(unsigned, T value, int gap) {
  static T offered[1024];
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x ^ gap];
  __syncthreads();
  return value;
}
static double __longlong_as_double(long long i) {
  double x;
  memcpy(&x, &i, 8);
  return x;
}
static double normcdfinv(double p) {
  double low = -40, high = 40;
  for (int i = 0; i < 60; i++) {
    const double middle = (low + high) / 2;
    (erfc(-middle / sqrt(2.0)) / 2 < p ? low : high) = middle;
  }
  return low;
}
"""

# Each thread runs as far as its next barrier before the next thread starts, so that a
# missing barrier gives a wrong result.
LAUNCHER = """
static const Words* given;
static int unfinished;
static void start() { run(*given); unfinished--; }
extern "C" void launch(unsigned blocks, const Words* words) {
  static ucontext_t threads[THREADS];
  static char stacks[THREADS][1 << 15];
  given = words;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (int i = 0; i < THREADS; i++) {
      getcontext(threads + i);
      threads[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
      threads[i].uc_link = &scheduler;
      makecontext(threads + i, start, 0);
    }
    for (unfinished = THREADS; unfinished;)
      for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
        running = threads + threadIdx.x;
        if (!running->uc_link) continue;
        const int before = unfinished;
        swapcontext(&scheduler, running);
        if (unfinished < before) running->uc_link = 0;
      }
  }
}
"""


class Emulator(Runtime):
    """Compiles each kernel into `folder`, after showing its source to `check`."""

    def __init__(self, folder, check):
        self.folder, self.check, self.libraries = folder, check, {}
        self.launches = 0

    def address(self, x):
        return x.ctypes.data

    def strides(self, x):
        return tuple(stride // x.itemsize for stride in x.strides)

    def contiguous(self, arrays):
        return all(x.flags.c_contiguous for x in arrays)

    def empty(self, shape, like):
        return np.full(shape, np.nan, like.dtype)

    def launch(self, source, blocks, words, like):
        if source not in self.libraries:
            self.check(source)
            path = self.folder / f"{hashlib.sha1(source.encode()).hexdigest()}.so"
            if not path.exists():
                command = ["g++", "-xc++", "-shared", "-fPIC", "-o", path, "-"]
                code = PRELUDE + source + LAUNCHER
                subprocess.run(command, input=code, text=True, check=True)
            self.libraries[source] = ctypes.CDLL(path)
        assert blocks > 0
        assert f"word at[{len(words)}];" in source
        self.launches += 1
        self.libraries[source].launch(blocks, (ctypes.c_int64 * len(words))(*words))
