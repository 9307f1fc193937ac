"""Tracing an elementwise Array API function, and its gradient, into kernels."""
