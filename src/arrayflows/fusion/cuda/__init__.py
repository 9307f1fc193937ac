"""Running on CUDA GPUs, for any framework that supplies a `Runtime`.

`elementwise` and `product` emit kernels as CUDA C and plan their launches. A small
batch would spend its time between launches, so `rows` makes one kernel of a whole
program where it can, through `steps` and `block`, and `graphs` replays the rest.
"""
