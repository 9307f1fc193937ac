"""The conformance checks can fail: each planted fault is caught, by the right one."""

from unittest.mock import patch

import numpy as np
import pytest

import arrayflows as af
from arrayflows.autodiff.rules import RULES
from arrayflows_conformance import check_bijection, distributions
from arrayflows_conformance.target import DTYPES, Target


class Growth(af.ScalarBijection):
    """y = exp(x + shift), with nothing wrong."""

    shift: np.ndarray
    codomain = af.Interval(low=0.0)

    def transform(self, x):
        return af.namespace(x).exp(x + self.shift)

    def untransform(self, y):
        return af.namespace(y).log(y) - self.shift

    def log_derivative(self, x, y):
        return x + self.shift


class FlippedSign(Growth):
    def log_derivative(self, x, y):
        return -x - self.shift


class FlippedInverseSign(Growth):
    def pull(self, y, context):
        x, log_det = super().pull(y, context)
        return x, -log_det


class WrongInverse(Growth):
    def untransform(self, y):
        return super().untransform(y) * 1.001


class Unsummed(Growth):
    event_ndims = 1

    def push(self, x, context):
        y, log_det = super().push(x, context)
        return y, log_det[..., 0]

    def pull(self, y, context):
        x, log_det = super().pull(y, context)
        return x, log_det[..., 0]


class LostGradient(Growth):
    def log_derivative(self, x, y):
        return x + af.get_backend(x).stop_gradient(self.shift)


class Promoting(Growth):
    def transform(self, x):
        xp = af.namespace(x)
        return xp.astype(super().transform(x), xp.float64)


class WrongCodomain(Growth):
    codomain = af.Interval(low=1.0)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (FlippedSign, "log-det against the Jacobian"),
        (FlippedInverseSign, "log-det against the Jacobian"),
        (Unsummed, "log-det against the Jacobian"),
        (WrongInverse, "inverse both ways"),
        (WrongCodomain, "inverse both ways"),
        (LostGradient, "gradients against differences"),
        (Promoting, "Expected a result in .*float32"),
    ],
)
def test_a_faulty_bijection_is_caught(backend, faulty, message):
    with pytest.raises(AssertionError, match=message):
        check_bijection(faulty(af.parameter((3,))), dtype="float32")


def test_a_sound_bijection_passes_with_its_errors(backend):
    errors = check_bijection(Growth(af.parameter((3,))))
    assert 0 < errors["log-det against the Jacobian"] < 1e-5
    assert 0 < errors["gradients against differences"] < 1e-4


def test_a_kink_is_no_fault():
    class Leaky(af.ScalarBijection):
        def transform(self, x):
            return af.namespace(x).where(x < 0, 0.1 * x, x)

        def untransform(self, y):
            return af.namespace(y).where(y < 0, 10 * y, y)

        def log_derivative(self, x, y):
            xp = af.namespace(x)
            return xp.log(xp.where(x < 0, 0.1, xp.ones_like(x)))

    assert check_bijection(Leaky())["log-det against the Jacobian"] < 1e-6


def test_a_fault_that_the_identity_hides_is_caught():
    class Forgetful(af.Scale):
        def untransform(self, y):
            return y * self.scale

    assert check_bijection(Forgetful((3,)), perturb=0)["inverse both ways"] == 0
    with pytest.raises(AssertionError, match="inverse both ways"):
        check_bijection(Forgetful((3,)))


def test_a_native_network_is_checked_on_its_own_backend():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network = torch.nn.Linear(2, 2).double()
    layer = af.Coupling([1, 0, 1], af.Conditioner(network, af.Affine(), changed=1))
    errors = check_bijection(layer, backend="torch", reference="torch", dtype="float64")
    assert 0 < errors["log-det against the Jacobian"] < 1e-8


def test_a_wrong_gradient_rule_of_the_tape_is_caught():
    wrong = patch.dict(RULES, exp=RULES["log"])
    with wrong, pytest.raises(AssertionError, match="gradients against differences"):
        check_bijection(Growth(np.zeros(3)), backend="numpy")


def test_a_wrong_kernel_is_caught(backend):
    right = backend.elementwise

    def wrong(function, operands, stacked, options):
        y, log_det = right(function, operands, stacked, options)
        return y, log_det + 0.01

    class Fresh(af.RationalQuadraticSpline):
        """Its programs are compiled nowhere else."""

    planted = patch.object(backend, "elementwise", wrong)
    with planted, pytest.raises(AssertionError, match="log-det against the Jacobian"):
        check_bijection(Fresh.trainable((3,), bins=2), dtype="float32")


def test_a_program_that_keeps_its_first_parameters_is_caught():
    class Fresh(Growth):
        """Its programs are compiled nowhere else."""

    def compile(program):
        first = {}
        return lambda fixed, *inputs: program(first.setdefault(0, fixed), *inputs)

    stale = patch.object(af.get_backend("numpy"), "compile", compile)
    with stale, pytest.raises(AssertionError, match="compiled against eager"):
        check_bijection(Fresh(np.zeros(3)), backend="numpy", dtype="float64")


def test_draws_that_miss_the_law_are_caught():
    class Narrow(af.Normal):
        def draw_noise(self, random, batch, dtype):
            return (random.normal(batch, dtype) * (0.7 if dtype == np.float32 else 1),)

    single, double = [Target(af.get_backend("numpy"), dtype=name) for name in DTYPES]
    with pytest.raises(AssertionError, match="Draws differ"):
        distributions.check(Narrow(), single, double, whole=True)
