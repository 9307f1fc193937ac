"""Small tools that many tests share."""

import numpy as np

import arrayflows as af


def host(x):
    """Any backend's array as a NumPy array."""
    return af.get_backend(x).to_numpy(x)


def perturbed(module, spread=0.1, seed=0):
    """A copy with noise on every parameter, since a new flow is the identity."""
    rng = np.random.default_rng(seed)
    return af.with_parameters(
        module,
        {
            path: host(value) + spread * rng.standard_normal(tuple(value.shape))
            for path, value in af.parameters(module).items()
        },
    )


def forget_programs():
    """Make the next calls start anew, with nothing recorded or compiled."""
    af.execution._compiled.cache_clear()
    af.shortcut._compiled.cache_clear()
    af.training.step._cached_programs.cache_clear()
