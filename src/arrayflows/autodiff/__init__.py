"""Recording array operations, for backends that have no gradients or compiler.

One record serves three ends: it is swept backwards for gradients (`reverse`),
turned into straight-line Python to run again (`replay`), and emitted as a kernel
(`arrayflows.fusion`).
"""
