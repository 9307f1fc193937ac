"""What a framework must supply, and how the right one is found."""

from arrayflows.backend.protocol import Array, Backend, Program, Random, Shape
from arrayflows.backend.registry import (
    available_backends,
    backend_of,
    get_backend,
    hookimpl,
    is_array,
    use_backend,
)

__all__ = [
    "Array",
    "Backend",
    "Program",
    "Random",
    "Shape",
    "available_backends",
    "backend_of",
    "get_backend",
    "hookimpl",
    "is_array",
    "use_backend",
]
