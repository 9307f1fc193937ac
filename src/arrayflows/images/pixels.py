"""Between the 256 levels of a pixel and the real numbers that a flow models."""

from collections.abc import Iterable
from typing import Any

from arrayflows import checks, ops
from arrayflows.backend import Array, Random, Shape, backend_of
from arrayflows.backend.transfer import dtype_name, is_floating, to_host, transfer
from arrayflows.placement import as_array

LEVELS = 256
# The largest noise that float32 can add to any pixel without reaching the next one.
MOST_NOISE = 1 - 2.0**-16


def image_shape(shape: Iterable[int]) -> Shape:
    """Return `(height, width, channels)`. Two sizes mean one channel."""
    shape = checks.counts(shape, "shape")
    if len(shape) not in (2, 3):
        raise ValueError(f"shape must be (height, width[, channels]), not {shape}.")
    return (*shape, 1)[:3]


def as_images(x: Any, shape: Shape, name: str) -> Array:
    """Return an array that ends in `shape`. Grey images may lack their last axis."""
    x = as_array(x, name)
    given = tuple(x.shape)
    if given[-3:] == shape:
        return x
    # (images, 1, height, width) has channels first; a single image has no such axis.
    channels_first = given[-3:] == (shape[2], *shape[:2])
    if (*given[-2:], 1) == shape and not (channels_first and x.ndim > 3):
        return x[..., None]
    wanted = ", ".join(map(str, shape))
    advice = " Its channels come first: use moveaxis(x, -3, -1)." * channels_first
    raise ValueError(
        f"{name} must have shape (..., {wanted}), which is height, width and channels, "
        f"but has shape {given}.{advice}"
    )


def as_pixels(x: Array, name: str) -> Array:
    """Return integers from 0 to 255, or other numbers from 0 to 1, as uint8."""
    if dtype_name(x) == "uint8":
        return x
    xp, whole = ops.namespace(x), "int" in dtype_name(x)
    values = x if is_floating(x) else xp.astype(x, xp.float32)
    if not xp.all((values >= 0) & (values <= (LEVELS - 1 if whole else 1))):
        low, high = (to_host(extreme(values)) for extreme in (xp.min, xp.max))
        raise ValueError(
            f"{name} must hold integers from 0 to 255, or floats in [0, 1], but holds "
            f"{dtype_name(x)} from {low:g} to {high:g}. Pass the pixels as they are, "
            "without normalising them; to_pixels clips a flow's samples."
        )
    return xp.astype(x, xp.uint8) if whole else to_pixels(values)


def within_levels(pixels: Array, random: Random | None, dtype: str) -> Array:
    """(p + u) / 256 for a uniform u, or without a source of them for u = ½."""
    x = transfer(pixels, backend_of(pixels), dtype=dtype)
    noise = MOST_NOISE * random.uniform(tuple(x.shape), x.dtype) if random else 0.5
    return (x + noise) / LEVELS


def dequantise(images: Any, *, rng: Any = None) -> Array:
    """Turn pixels p into float32 values (p + u) / 256, with u uniform on [0, 1).

    `fit` and `bits_per_dim` do this themselves. It is for a training loop of your own.

    >>> af.to_pixels(af.dequantise(np.uint8([0, 7, 255]), rng=0))
    array([  0,   7, 255], dtype=uint8)
    """
    pixels = as_pixels(as_array(images, "images"), "images")
    backend = backend_of(pixels)
    random = backend.random(rng, backend.device_of(pixels))
    return within_levels(pixels, random, "float32")


def to_pixels(x: Any) -> Array:
    """Turn samples into uint8: ⌊256·x⌋, clipped to the range from 0 to 255.

    It undoes both `dequantise` and a division by 255.

    >>> af.to_pixels([-0.02, 0.5, 1.0])
    array([  0, 128, 255], dtype=uint8)
    """
    x = as_array(x, "x")
    backend, xp = backend_of(x), ops.namespace(x)
    if not is_floating(x):
        raise TypeError(f"x must hold floats on the scale [0, 1], not {dtype_name(x)}.")
    if not backend.is_traced([x]) and xp.any(xp.isnan(x)):
        raise ValueError("x must hold numbers, but holds NaN, which is no pixel.")
    return xp.astype(ops.clamp(x, 0.0, (LEVELS - 1) / LEVELS) * LEVELS, xp.uint8)
