"""A flow in another program's checkpoint: JSON and flat arrays."""

import json

import numpy as np
import pytest
from helpers import host
from hosted import affine_flow, rows

import arrayflows as af
from arrayflows.interop import from_config, to_config


def test_a_flow_survives_json_and_npz(backend, tmp_path):
    flow, x = affine_flow(), rows(4, 3)
    config, arrays = to_config(flow)
    np.savez(tmp_path / "arrays.npz", **arrays)
    with np.load(tmp_path / "arrays.npz") as stored:
        again = from_config(json.loads(json.dumps(config)), stored)
    assert af.get_backend(again.log_prob(x)) is backend
    np.testing.assert_array_equal(host(again.log_prob(x)), host(flow.log_prob(x)))
    assert af.parameters(flow).keys() <= arrays.keys()


def test_the_arrays_are_shared_with_neither_flow():
    shift = af.Shift([1.0, 2.0])
    config, arrays = to_config(shift)
    again = from_config(config, arrays)
    arrays["shift"][:] = 0
    assert shift.shift.tolist() == again.shift.tolist() == [1, 2]


def test_what_does_not_fit_is_refused():
    config, arrays = to_config(af.Shift(1.0))
    with pytest.raises(ValueError, match="the dict that to_config returns"):
        from_config(arrays, config)
    with pytest.raises(ValueError, match="format version 99"):
        from_config(config | {"arrayflows": 99}, arrays)
    with pytest.raises(ValueError, match="'shift' is malformed"):
        from_config(config, {})
    with pytest.raises(ValueError, match=r"shape \[2\], but .* saved with \[\]"):
        from_config(config, {"shift": np.ones(2)})
    with pytest.raises(ValueError, match="belong to no field"):
        from_config(config, arrays | {"extra": np.ones(1)})
    with pytest.raises(
        TypeError, match="module must be a Module of arrayflows, not dict"
    ):
        to_config(config)
