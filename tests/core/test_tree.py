import copy
import dataclasses
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af

X = np.random.default_rng(0).standard_normal((6, 3)).astype(np.float32)


class Model(af.Module):
    weights: tuple
    table: dict
    label: str = "model"


def model():
    return Model(
        [np.ones(2), af.Const(np.zeros(2))], {"a": np.ones(1), "n": np.arange(2)}
    )


def small_flow():
    return perturbed(af.NSF(3, layers=2, hidden=(4,), bins=2))


def test_a_module_is_an_immutable_dataclass():
    module = model()
    assert [f.name for f in dataclasses.fields(module)] == ["weights", "table", "label"]
    assert isinstance(module.weights, tuple)
    with pytest.raises(dataclasses.FrozenInstanceError, match="with_parameters"):
        module.label = "other"
    with pytest.raises(dataclasses.FrozenInstanceError, match="no field"):
        module.cache = {}
    with pytest.raises(AttributeError):
        del module.label
    module.table["a"] = None
    assert module.table["a"] == 1


def test_parameters_are_the_floating_arrays_outside_const():
    assert list(af.parameters(model())) == ["weights.0", "table.a"]
    assert af.parameters(af.freeze(model())) == {}
    np.testing.assert_array_equal(af.freeze(model()).weights, [[1, 1], [0, 0]])


def test_parameters_are_found_in_any_nesting_of_containers(backend):
    one, pair = np.ones(1), namedtuple("Pair", "left right")
    weights = None, [one], pair(af.Const(one), one), af.Const(one)
    module = Model(weights, OrderedDict(a=one)).to(backend)
    assert list(af.parameters(module)) == ["weights.1.0", "weights.2.right", "table.a"]
    assert af.get_backend(module.weights[2].left) is backend
    assert af.get_backend(module.weights[3]) is backend


def test_python_numbers_never_widen_a_moved_module(backend):
    scaled = af.Normal(np.zeros(2, np.float32), 2.0).to(backend)
    assert host(scaled.sample(rng=0)).dtype == np.float32


def test_a_numpy_copy_outlives_steps_on_the_original():
    torch = pytest.importorskip("torch")
    shift = torch.zeros(2)
    snapshot = af.Shift(shift).to("numpy")
    shift += 1
    np.testing.assert_array_equal(snapshot.shift, [0, 0])


def test_a_mask_may_be_any_array(backend):
    conditioner = af.Conditioner.mlp(backend.asarray(af.masks.half(3)), af.Shift())
    assert conditioner.changed == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: af.parameters([af.Shift(1.0)]), "must be a Module, not list"),
        (lambda: af.value_and_grad(sum)((af.Shift(1.0),)), "Module, not tuple"),
        (lambda: af.Constrained((2,), af.Softplus), r"such as Softplus\(\)"),
        (lambda: af.NICE(2, base=af.Normal((3,))), r"base must .* row of 2"),
        (lambda: af.Normal().sample(rng=-1), "rng must be at least 0"),
    ],
)
def test_a_mistake_names_its_argument(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_float32_is_the_default_and_the_least_precision():
    assert af.NICE(2, dtype=None).sample(rng=0).dtype == np.float32
    assert af.Normal(np.zeros(2, np.float16)).sample(rng=0).dtype == np.float32


def test_with_parameters_copies_and_checks():
    old = model()
    new = af.with_parameters(old, {"weights.0": [3, 4]})
    np.testing.assert_array_equal(new.weights[0], [3.0, 4.0])
    np.testing.assert_array_equal(old.weights[0], [1.0, 1.0])
    with pytest.raises(KeyError, match=r"weights\.1"):
        af.with_parameters(old, {"weights.1": np.ones(2)})
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        af.with_parameters(old, {"weights.0": np.ones(3)})


def test_value_and_grad_matches_calculus(backend):
    affine = af.Affine(np.array([1.0, 2.0]), af.Const(3.0)).to(backend)
    x = backend.asarray(np.array([1.0, -1.0]))
    value, grads = af.value_and_grad(lambda f, x: (f.forward(x) ** 2).sum())(affine, x)
    assert float(value) == 17
    assert list(grads) == ["shift"]
    np.testing.assert_array_equal(host(grads["shift"]), [8, -2])
    with pytest.raises(ValueError, match="scalar"):
        af.value_and_grad(lambda f: f.forward(x))(affine)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_after_a_backward_pass_is_the_same_flow(backend, clone):
    flow = small_flow()
    af.value_and_grad(lambda f: f.log_prob(X).sum())(flow)
    np.testing.assert_array_equal(host(clone(flow).log_prob(X)), host(flow.log_prob(X)))


def test_nothing_is_cached(backend):
    flow, x = small_flow(), X.copy()
    for _ in range(3):  # until it is replayed
        before = host(flow.log_prob(x))
    other = perturbed(flow, seed=1)
    np.testing.assert_allclose(
        host(other.log_prob(x)),
        other.to("numpy", dtype="float64").log_prob(x),
        rtol=1e-5,
    )
    x[:] = X[::-1]
    np.testing.assert_allclose(host(flow.log_prob(x)), before[::-1], rtol=1e-6)


def test_moving_keeps_values_and_types(backend):
    flow = small_flow().to("numpy")
    moved = flow.to(backend.name)
    assert all(af.get_backend(x) is backend for x in af.parameters(moved).values())
    assert host(moved.log_prob(X.astype(float))).dtype == np.float32
    assert host(moved.to(dtype="float64").log_prob(X)).dtype == np.float64
    for path, value in af.parameters(moved.to("numpy")).items():
        np.testing.assert_array_equal(value, af.parameters(flow)[path])
    with pytest.raises(ValueError, match=r"no device 'cuda:9'.*cpu"):
        flow.to(backend.name, device="cuda:9")
    with pytest.raises(ValueError, match="float16"):
        flow.to(dtype="float16")


def test_a_numpy_module_follows_its_input(backend):
    flow = small_flow().to("numpy")
    result = flow.log_prob(backend.asarray(X))
    assert af.get_backend(result) is backend
    np.testing.assert_allclose(host(result), flow.log_prob(X), rtol=1e-5)


def test_other_mixtures_name_both_sides():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("jax")
    with pytest.raises(TypeError, match=r"jax.*torch.*\.to\("):
        small_flow().to("jax").log_prob(torch.zeros(3))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(np.int16),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        np.ma.array,
    ],
)
def test_inputs_as_people_hold_them(backend, form):
    flow, x = small_flow(), np.round(2 * X)
    np.testing.assert_allclose(
        host(flow.log_prob(form(x))), host(flow.log_prob(x)), rtol=1e-6
    )


@pytest.mark.parametrize("bad", [None, "abc", [[1, 2, 3], [4]], X.astype(complex)])
def test_other_inputs_are_refused(bad):
    with pytest.raises(TypeError, match="x must"):
        small_flow().log_prob(bad)


def test_jax_without_x64_never_narrows_a_flow_silently():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="x64"):
            af.NSF(2, backend="jax", dtype="float64")
        with pytest.raises(ValueError, match="x64"):
            af.NSF(2, dtype="float64").to("jax")
        assert af.Affine(1.0, 2.0).to("jax").forward([1.0]).tolist() == [3.0]


def test_fields_read_as_their_values_whatever_stands_beside_them():
    class Mixed(af.Module):
        items: tuple

    first, value, name = Mixed((1, af.Const(2.0), np.str_("a"))).items
    assert (first, value, type(name)) == (1, 2.0, str)


@pytest.mark.parametrize(
    "entries",
    [{1: np.ones(1), "1": np.ones(1)}, {"a.b": np.ones(1), "a": {"b": np.ones(1)}}],
)
def test_parameters_that_would_share_a_path_are_refused(entries):
    class Holder(af.Module):
        entries: dict

    with pytest.raises(ValueError, match=r"the dotted path 'entries\."):
        af.parameters(Holder(entries))
