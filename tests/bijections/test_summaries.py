"""How modules print."""

import numpy as np
import pytest

import arrayflows as af
from arrayflows.structure import flatten


def test_a_small_module_takes_one_line():
    assert repr(af.Exp()) == "Exp()"
    assert repr(af.Affine(1.0, af.Const(np.ones(3)))) == (
        "Affine(shift=1, scale=Const(float64[3])) with 1 parameter"
    )
    assert "conditioner=<lambda>" in repr(af.Coupling([True, False], lambda x: x))


def test_a_deep_flow_takes_a_few_lines(backend):
    flow = af.NSF(8, layers=30, hidden=(4,), linear=True)
    size = sum(np.prod(tuple(x.shape)) for x in af.parameters(flow).values())
    lines = repr(flow).splitlines()
    assert lines[0] == f"NSF with {size:,} parameters"
    assert "30 × Coupling" in lines[-1]
    assert len(lines) <= 4
    assert max(map(len, lines)) <= 88


@pytest.mark.parametrize("leaf", [None, 0, "label", object(), (2, 3), [1], np.int8(1)])
def test_leaves_need_not_be_arrays(leaf):
    leaves, structure = flatten(af.RealNVP(2, layers=1, hidden=()))
    assert repr(structure.build([leaf] * len(leaves))).startswith("RealNVP")
