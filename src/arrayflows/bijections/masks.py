"""Masks for coupling layers: NumPy booleans, true where the input is kept.

Successive layers use a mask and its complement, `~mask`.
"""

import numpy as np


def half(features: int) -> np.ndarray:
    """Keep the first `features // 2` entries.

    >>> af.masks.half(4)
    array([ True,  True, False, False])
    """
    return np.arange(features) < features // 2


def random(features: int, seed: int = 0) -> np.ndarray:
    """Keep `features // 2` entries, chosen by `seed`.

    >>> int(af.masks.random(6, seed=1).sum())
    3
    """
    return np.random.default_rng(seed).permutation(half(features))
