"""Masks for coupling layers: NumPy booleans, true where the input is kept.

Successive layers use a mask and its complement, `~mask`.
"""

from collections.abc import Iterable

import numpy as np

from arrayflows import checks


def half(features: int) -> np.ndarray:
    """Keep the first `features // 2` entries.

    >>> af.masks.half(4)
    array([ True,  True, False, False])
    """
    return np.arange(checks.count(features, "features")) < features // 2


def alternating(features: int) -> np.ndarray:
    """Keep every other entry, starting with the first.

    >>> af.masks.alternating(4)
    array([ True, False,  True, False])
    """
    return np.arange(checks.count(features, "features")) % 2 == 0


def random(features: int, seed: int = 0) -> np.ndarray:
    """Keep `features // 2` entries, chosen by `seed`.

    >>> int(af.masks.random(6, seed=1).sum())
    3
    """
    return np.random.default_rng(seed).permutation(half(features))


def checkerboard(shape: Iterable[int]) -> np.ndarray:
    """Keep the pixels of `(height, width[, channels])` where row + column is odd.

    >>> af.masks.checkerboard((2, 3)).astype(int)
    array([[0, 1, 0],
           [1, 0, 1]])
    """
    shape = checks.counts(shape, "shape")
    if len(shape) not in (2, 3):
        raise ValueError(f"shape must be (height, width[, channels]), not {shape}.")
    row, column, *_ = np.indices(shape)
    return (row + column) % 2 == 1


def channel(shape: Iterable[int]) -> np.ndarray:
    """Keep the first half of the channels of `(..., channels)`.

    >>> af.masks.channel((1, 2, 4)).astype(int)
    array([[[1, 1, 0, 0],
            [1, 1, 0, 0]]])
    """
    shape = checks.counts(shape, "shape")
    if not shape:
        raise ValueError("shape must be (..., channels), not ().")
    return np.tile(half(shape[-1]), (*shape[:-1], 1))
