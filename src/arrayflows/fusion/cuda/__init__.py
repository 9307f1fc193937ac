"""Running on CUDA GPUs, for any framework that supplies a `Runtime`.

`elementwise` and `product` emit kernels as CUDA C and plan their launches. `graphs`
replays the launches of a whole program with one call.
"""
