"""Random programs, planned on values that hide mistakes and then run on others."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayflows as af
from arrayflows_numpy.native import replay

pytest.importorskip("llvmlite")
NUMPY = af.get_backend("numpy")
xp = NUMPY.xp

# On small whole numbers these never round, so the order of a sum does not matter.
OPERATIONS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: 1 - a,
    "multiply": lambda a, b: xp.sign(a) * b,
    "negative": lambda a, b: -a,
    "abs": lambda a, b: xp.abs(a),
    "maximum": lambda a, b: xp.maximum(a, b),
    "floor": lambda a, b: xp.floor(xp.sqrt(xp.abs(a * 1.0))),
    "compare": lambda a, b: (a < b) | xp.signbit(a) & xp.isfinite(b),
    "where": lambda a, b: xp.where(a > 0, b, a),
    "choose": lambda a, b: xp.where(a, 2.0, b),
    "narrow": lambda a, b: xp.astype(a, np.float32),
    "widen": lambda a, b: xp.astype(a, np.float64),
    "product": lambda a, b: xp.sign(a) @ xp.sign(b).T,
    "gram": lambda a, b: (a > 0).T @ b,
    "raw product": lambda a, b: xp.sign(a @ b),
    "total": lambda a, b: xp.sum(a),
    "first sum": lambda a, b: xp.sum(a, axis=0),
    "last sum": lambda a, b: xp.sum(a, axis=(-1,)),
    "kept sum": lambda a, b: xp.sum(a, axis=-2, keepdims=True),
    "largest": lambda a, b: xp.max(a, axis=-1),
    "transpose": lambda a, b: a.T,
    "move": lambda a, b: xp.moveaxis(a, 0, -1),
    "reverse": lambda a, b: a[::-1],
    "skip": lambda a, b: a[..., 1::2],
    "pick": lambda a, b: a[-1],
    "expand": lambda a, b: a[..., None, :1],
    "broadcast": lambda a, b: xp.broadcast_to(a, (2, *a.shape)),
    "flatten": lambda a, b: xp.reshape(a, (-1,)),
    "fold": lambda a, b: xp.reshape(a, (-1, a.shape[0])),
    "join": lambda a, b: xp.concat([a, b], axis=-1),
    "stack": lambda a, b: xp.stack([a, b], axis=1),
    "unstack": lambda a, b: xp.unstack(a, axis=-1)[0],
    "rows": lambda a, b: NUMPY.permute(a, (len(a) - 1, 0, 0)),
    "triangle": lambda a, b: xp.triu(a, k=1),
    "fill": lambda a, b: xp.full_like(a, 3),
    "kernel": lambda a, b: NUMPY.elementwise(_larger, (a, b), (False, False), ())[0],
}
LAYOUTS = {
    "C": lambda x: x,
    "F": lambda x: x.T.copy().T,
    "reversed": lambda x: np.flip(x) if x.ndim else x,
    "gaps": lambda x: np.stack([x] * 4, axis=-1)[..., 1],
    "repeated": lambda x: np.broadcast_to(x[:1], x.shape) if x.ndim else x,
}
SIZES = st.sampled_from([2, 3, 1, 13, 17, 40, 0])
INPUT = st.tuples(
    st.sampled_from([0, 0, 0, 1, 2, 3]),  # how many leading axes it lacks
    st.sampled_from(["f4", "f4", "f8", "i8"]),
    st.sampled_from(list(LAYOUTS)),
)
STEP = st.tuples(st.sampled_from(list(OPERATIONS)), *[st.integers(1, 4)] * 2)


def _larger(a, b):
    return (af.namespace(a).where(a > b, a, b + 1),)


def run(steps, *inputs):
    """Each step takes two recent values. Those that NumPy refuses are left out."""
    values, taken = list(inputs), []
    for name, *back in steps:
        try:
            value = OPERATIONS[name](*[values[-i % len(values)] for i in back])
        except (ValueError, TypeError, IndexError):
            continue
        if value.size < 20_000:
            values.append(value)
            taken.append((name, *back))
    return tuple(values[-4:]), taken


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(SIZES, min_size=1, max_size=3),
    st.lists(INPUT, min_size=2, max_size=3),
    st.lists(STEP, min_size=5, max_size=12),
)
def test_a_routine_holds_for_other_values(shape, inputs, steps):
    rng = np.random.default_rng(0)

    def draw(most):
        return [
            LAYOUTS[layout](rng.integers(-most, most + 1, shape[lacks:]).astype(dtype))
            for lacks, dtype, layout in inputs
        ]

    _, steps = run(steps, *draw(0))
    native = replay.native_replay(NUMPY.node, lambda *x: run(steps, *x)[0], draw(0))
    for arrays in draw(3), draw(3):
        expected = [np.array(x) for x in run(steps, *arrays)[0]]
        for actual, wanted in zip(native(*arrays), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
