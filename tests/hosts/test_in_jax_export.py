"""Every kind of flow, serialised by jax.export."""

import jax
import numpy as np
import pytest
from hosted import EXPORTABLE, exportable

from arrayflows.interop.jax import export


@pytest.mark.parametrize("name", EXPORTABLE)
def test_a_serialised_flow_takes_any_number_of_rows(name):
    flow, inputs = exportable(name)
    exported = export(flow, *inputs(1))
    assert "arrayflows_kernel" not in exported.mlir_module()
    loaded = jax.export.deserialize(exported.serialize())
    for given in (inputs(1), inputs(50)):
        expected = flow.log_prob(*given)
        np.testing.assert_allclose(loaded.call(*given), expected, rtol=1e-5, atol=1e-4)
