"""A small, short estimate, for tests of anything but the quality of the fit."""

import arrayflows as af


def estimate(x, **options):
    small = {"layers": 1, "hidden": (8,), "epochs": 10, "progress": False}
    return af.estimate_density(x, **small | options)
