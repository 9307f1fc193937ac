"""An exported flow in onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from hosted import EXPORTABLE, exportable, rows
from scipy import special

import arrayflows as af
from arrayflows.interop.onnx import export


def session_of(flow, folder, *inputs):
    export(flow, folder / "flow.onnx", *inputs)
    assert [path.name for path in folder.iterdir()] == ["flow.onnx"]
    return onnxruntime.InferenceSession(folder / "flow.onnx")


@pytest.mark.parametrize("name", EXPORTABLE)
def test_log_prob_is_the_same_at_any_batch_size(name, tmp_path):
    flow, inputs = exportable(name)
    session = session_of(flow, tmp_path, *inputs(1))
    for count in (1, 2, 3, 1000):
        given = inputs(count)
        if count > 3:
            given[0][:4].T[0] = np.nan, np.inf, 1e4, -1e4
        feed = dict(zip(["x", "context"], given, strict=False))
        (actual,) = session.run(["log_prob"], feed)
        np.testing.assert_allclose(actual, flow.log_prob(*given), rtol=1e-4, atol=1e-4)


def test_a_bijection_stays_accurate_in_its_tails(tmp_path):
    x = np.float32([[-40, -20, -1e-3, 0, 20, 200]])
    session = session_of(af.Softplus(), tmp_path, x)
    y, log_det = session.run(["y", "log_det"], {"x": x})
    np.testing.assert_allclose(y, np.logaddexp(0, x), rtol=1e-5)
    np.testing.assert_allclose(log_det, -np.logaddexp(0, -x), rtol=1e-5, atol=1e-7)


def test_the_normal_cdf_and_its_inverse_are_accurate_far_out(tmp_path):
    x = np.linspace(-12, 4, 65, dtype=np.float32)[:, None]
    p, layer = np.float32(special.ndtr(x)), af.GaussianCDF(0.0, 1.0)
    (y,) = session_of(layer, tmp_path, x).run(["y"], {"x": x})
    np.testing.assert_allclose(y, special.ndtr(np.float64(x)), rtol=3e-5)
    (z,) = session_of(layer.invert(), tmp_path, p).run(["y"], {"x": p})
    np.testing.assert_allclose(z, special.ndtri(np.float64(p)), atol=1e-5)


def test_examples_must_be_one_batch(tmp_path):
    flow, _ = exportable("spline")
    with pytest.raises(ValueError, match="x and context must be one batch"):
        export(flow, tmp_path / "flow.onnx", rows(4, 3), rows(5, 2))
