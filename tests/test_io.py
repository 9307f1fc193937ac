"""Saving and loading."""

import copy
import dataclasses
import hashlib
import io
import json
import math
import os
import stat
import sys
import tracemalloc
from collections import namedtuple
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from data.make_sample import SAMPLE, SAMPLES
from helpers import host, perturbed
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayflows as af
from arrayflows import tree
from arrayflows.io import container, encoding

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
fuzz = settings(max_examples=300, deadline=None, derandomize=True, database=None)


class Box(af.Module):
    content: object


class Grown(af.Module):
    old: int
    new: float = 2.5
    extra: tuple = dataclasses.field(default_factory=list)


class Ends(NamedTuple):
    low: object
    high: object = 1.0


Pair = namedtuple("Pair", "first second")
ENDS = f"{__name__}.Ends"
BOX, GROWN = f"{__name__}.Box", f"{__name__}.Grown"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "model.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="module")
def intact():
    module = Box((af.Affine([1.0, 2.0], af.Const(3.0)), {"n": np.arange(3)}))
    return packed(*encoding.encode(module))


def described(node):
    """A tree as plain values that are equal only if the trees are exactly so."""
    if isinstance(node, af.Module):
        return type(node), described(vars(node))
    if isinstance(node, np.ndarray | np.generic):
        return node.dtype.name, node.shape, repr(node.tolist())
    if isinstance(node, dict):
        return dict, described(tuple(node.items()))
    if isinstance(node, tuple):
        return type(node), *map(described, node)
    return type(node), repr(node)


def packed(structure, arrays):
    file = io.BytesIO()
    container.write(file, structure, arrays)
    return file.getvalue()


def written(path, structure, arrays=None):
    """A file with a right checksum, whatever it holds."""
    path.write_bytes(packed(structure, arrays or {}))
    return path


def boxed(content):
    return {"class": BOX, "fields": {"content": content}}


def resealed(header, body=b""):
    """The bytes of a file with any header, whose blank checksum is filled in."""
    text = json.dumps(header, separators=(",", ":")).encode()
    data = len(text).to_bytes(8, "little") + text + body
    return data.replace(b"0" * 64, hashlib.sha256(data).hexdigest().encode())


def metadata(structure, version="1"):
    fields = {"arrayflows": version, "structure": structure, "sha256": "0" * 64}
    return {"__metadata__": fields}


# Round trips


def test_a_flow_keeps_its_densities_on_the_way_to_numpy_and_back(backend, path):
    flow = perturbed(af.RealNVP(2, context=1, layers=2, hidden=(4,)))
    x, context = np.random.default_rng(0).normal(size=(5, 2)), np.ones((5, 1))
    af.save(flow, path)
    expected = host(flow.log_prob(x, context))
    density = af.load(path).log_prob(x, context)
    assert af.get_backend(density) is backend
    np.testing.assert_array_equal(host(density), expected)
    double = af.load(str(path), backend="numpy", dtype="float64")
    elsewhere = double.log_prob(x, context)
    assert elsewhere.dtype == np.float64
    np.testing.assert_allclose(elsewhere, expected, rtol=1e-5)


table = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "content",
    [
        np.array(1.5),
        np.zeros((0, 3), np.float32),
        (table.T, table[::-1, ::2], np.asfortranarray(table), table.astype(">f8")),
        np.broadcast_to(np.float16(2), (2, 3)),
        (np.array([2**63 - 1]), np.array([255], np.uint8), np.array([True, False])),
        np.array([np.inf, -np.inf, np.nan, -0.0]),
        (np.float32(0.1), np.int16(-3), np.bool_(True), np.float64(0.1)),
        (None, True, 1, 1.0, -0.0, 0.1, 2**80, math.inf, -math.inf, math.nan),
        ("", "naïve\n\ud800", "inf", f'"sha256":"{"0" * 64}"'),
        ((), ((),), {}, {"array": "content"}, {"float": "inf"}),
        {1: table, "1": 2 * table, "a.b": table[0], "a": {"b": table[1]}, (1, 2): None},
        {"z": Box(af.Const(table)), "a": af.Constrained(table, af.Scale(2.0))},
        Ends(table, Pair(af.Const(table), "text")),
        {Ends(0, 2): af.History(train=(1.5, 1.25), stopped="epochs")},
    ],
    ids=lambda content: type(content).__name__,
)
def test_any_field_comes_back_exactly(content, path):
    af.save(Box(content), path)
    assert described(af.load(path, backend="numpy")) == described(Box(content))


def test_static_numpy_scalars_stay_static(path):
    names = np.array(["a", "b"])
    af.save(Box({"ends": (np.float64(0), 1.0), names[0]: tuple(names)}), path)
    assert af.load(path).content == {"ends": (0.0, 1.0), "a": ("a", "b")}
    assert af.parameters(af.load(path)) == {}


def test_a_loaded_module_does_not_depend_on_its_file(path):
    af.save(af.Shift([1.0, 2.0]), path)
    loaded = af.load(path, backend="numpy")
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.shift.tolist() == [1.0, 2.0]


def test_safetensors_reads_the_arrays_by_their_paths(path):
    flow = perturbed(af.NICE(2, layers=1, hidden=(3,), backend="numpy"))
    af.save(flow, path)
    arrays = safetensors.numpy.load_file(path)
    for name, value in af.parameters(flow).items():
        np.testing.assert_array_equal(arrays[name], value)


def test_a_file_is_laid_out_as_safetensors_would_lay_it_out():
    types = ["u8", "i8", "f8", "f4", "u4", "i4", "f2", "u2", "i2", "i1", "u1", "?"]
    arrays = {f"é{kind}": table.astype(kind) for kind in types}
    ours = packed(None, arrays)
    end = 8 + int.from_bytes(ours[:8], "little")
    header = json.loads(ours[8:end])
    theirs = safetensors.numpy.save(arrays, header["__metadata__"])
    assert (header, ours[end:]) == (json.loads(theirs[8:end]), theirs[end:])
    mixed = packed(None, {"narrow": np.zeros(3, "u1"), "wide": np.array([2.5])})
    assert np.frombuffer(mixed[:-3])[-1] == 2.5


def test_equal_modules_give_equal_files():
    assert len({packed(*encoding.encode(af.Shift([1.0]))) for _ in range(20)}) == 1


def test_saving_never_copies_all_the_arrays(path):
    module = Box([np.zeros(10**5) for _ in range(20)])
    with little_memory():
        af.save(module, path)
    assert path.stat().st_size > 16e6


def test_weights_that_change_during_a_save_leave_the_checksum_right(path):
    weights = np.zeros(3)

    class Training(io.BytesIO):
        def write(self, data):
            weights[:] += 1
            return super().write(data)

    container.write(file := Training(), *encoding.encode(Box(weights)))
    path.write_bytes(file.getvalue())
    assert af.load(path).content.shape == (3,)


# The committed sample of format version 1


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_the_sample_gives_its_recorded_densities(sample):
    models = af.load(sample, backend="numpy").models
    records = json.loads(sample.with_suffix(".json").read_text())
    assert records.keys() == models.keys()
    for name, record in records.items():
        density = models[name].log_prob(record["x"], record["context"])
        np.testing.assert_allclose(density, record["log_prob"], 1e-9, err_msg=name)


def test_the_sample_holds_every_built_in_class_with_its_present_fields():
    saved = {}

    def note(node):
        if "class" in node and "." not in node["class"]:
            saved[node["class"]] = set(node["fields"])
        return node

    for sample in SAMPLES:
        with safetensors.safe_open(sample, "np") as file:
            json.loads(file.metadata()["structure"], object_hook=note)
    built_in = {  # an adapter's own layers live inside its host, and are never saved
        name: cls
        for name, cls in tree.classes.items()
        if "." not in name and ".interop." not in cls.__module__
    }
    assert saved == {
        name: {field.name for field in dataclasses.fields(built_in[name])}
        for name in saved
    }
    # A base class is covered by its subclasses, and Rearrange holds functions.
    covered = {af.Rearrange}.union(*[built_in[name].__mro__ for name in saved])
    missing = [name for name, cls in built_in.items() if cls not in covered]
    assert not missing, "Add these to tests/data/make_sample.py, and run it."


def test_no_two_built_in_classes_share_a_name():
    def descendants(cls):
        return {cls}.union(*map(descendants, cls.__subclasses__()))

    for cls in descendants(af.Module) - {af.Module}:
        if cls.__module__.startswith("arrayflows."):
            assert tree.classes[cls.__name__] is cls


# What cannot be saved


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (af.Shift(af.Constrained((2,), np.exp)), r"'shift\.constraint'.*Replace it"),
        (Box((1, {"f": lambda x: x})), r"'content\.1\.f'.*function.*Replace it"),
        (Box({1, 2}), "'content'.*set.*Fields may hold"),
        (Box(np.array(["text"])), "'content', an array of type"),
        (Box.__new__(Box), r"Box.*never set \['content'\]"),
        ("model.safetensors", "module must be a Module, not str"),
    ],
    ids=["constraint", "function", "set", "text", "unset", "swapped"],
)
def test_what_a_file_cannot_hold_is_named(module, message, path):
    with pytest.raises(TypeError, match=message):
        af.save(module, path)
    assert not any(path.parent.iterdir())


def test_a_native_network_is_named(path):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"'content'.*Linear.*built-in network"):
        af.save(Box(torch.nn.Linear(1, 1)), path)


def test_save_refuses_what_load_would(path):
    deep = None
    for _ in range(encoding.MAX_DEPTH):
        deep = Box(deep)
    af.save(deep, path)
    assert isinstance(af.load(path), Box)
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        af.save(Box(deep), path)
    with pytest.raises(ValueError, match="Keep long sequences in arrays"):
        af.save(Box("x" * container.MAX_HEADER_BYTES), path)
    with pytest.raises(ValueError, match="500,000 parts"):
        af.save(Box("[" * container.MAX_BRANCHES), path)


# Writing


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file_and_no_litter(
    step, error, path, monkeypatch
):
    def fail(*args):
        raise error("interrupted")

    af.save(Box("old"), path)
    with monkeypatch.context() as patch:
        patch.setattr(os, step, fail)
        with pytest.raises(error, match="interrupted"):
            af.save(Box("new"), path)
    assert af.load(path).content == "old"
    assert list(path.parent.iterdir()) == [path]


@posix
def test_permissions_follow_the_umask_and_then_the_old_file(path):
    before = os.umask(0o027)
    try:
        af.save(Box(1), path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o606)
        af.save(Box(2), path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o606
    finally:
        os.umask(before)


@posix
def test_the_old_file_s_group_and_owner_are_kept(path):
    af.save(Box(1), path)
    groups = {*os.getgroups()} - {path.stat().st_gid}
    if os.geteuid() and not groups:
        pytest.skip("needs a second group")
    owner = (os.geteuid(), min(groups)) if os.geteuid() else (1234, 5678)
    os.chown(path, *owner)
    af.save(Box(2), path)
    assert (path.stat().st_uid, path.stat().st_gid) == owner


@posix
def test_a_loop_of_links_is_not_replaced(path):
    path.symlink_to(path.name)
    with pytest.raises(OSError, match="symbolic links"):
        af.save(Box(1), path)


@posix
def test_saving_through_a_link_keeps_the_link(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    for content in ("first", "second"):
        af.save(Box(content), link)
        assert link.is_symlink()
        assert af.load(path).content == content


def test_paths_that_are_not_files(path):
    with pytest.raises(OSError, match="not a regular file"):
        af.save(Box(1), path.parent)
    with pytest.raises(FileNotFoundError):
        af.save(Box(1), path / "inner")
    with pytest.raises(FileNotFoundError):
        af.load(path)


# Classes and fields


def test_a_missing_field_takes_its_default(path):
    grown = af.load(written(path, {"class": GROWN, "fields": {"old": 1}}))
    assert (grown.old, grown.new, grown.extra) == (1, 2.5, ())
    ends = {"tuple": ENDS, "fields": {"low": 0}}
    assert af.load(written(path, boxed(ends))).content == Ends(0, 1.0)


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        ({"class": "lab.Layer", "fields": {}}, r"'lab\.Layer'. Import the module"),
        ({"class": "builtins.dict", "fields": {}}, "unknown class"),
        ({"class": GROWN, "fields": {"new": 1.0}}, "lacks the field 'old'"),
        ({"class": GROWN, "fields": {"old": 1, "to": 2}}, r"has the fields \['to'\]"),
        (boxed({"array": "x"}), "'content' is malformed"),
        (boxed({"tuple": "os.stat_result", "fields": {}}), "unknown class"),
        (boxed({"tuple": ENDS, "fields": {"to": 1}}), r"has \['low', 'high'\]"),
        ({"class": "Chain", "fields": {"layers": 5}}, "'layers' of its Chain"),
        ({"class": "Chain", "fields": {"layers": ["Exp"]}}, "'layers' of its Chain"),
        ({"class": "Permute", "fields": {"order": [0, 1.5]}}, "'order' of its Permute"),
        ({"class": "Shift", "fields": {"shift": "1"}}, "cannot hold this str"),
        ([1, 2], "not a module"),
    ],
)
def test_a_structure_that_does_not_fit_is_explained(structure, message, path):
    with pytest.raises(ValueError, match=message):
        af.load(written(path, structure))


@pytest.mark.parametrize(("uses", "message"), [(0, "no field"), (2, "malformed")])
def test_each_array_is_used_once(uses, message, path):
    structure = boxed([{"array": "x"}] * uses)
    with pytest.raises(ValueError, match=message):
        af.load(written(path, structure, {"x": table}))


def test_any_array_of_another_shape_is_named(path):
    structure, arrays = encoding.encode(Box((af.MAF(2, layers=1, hidden=(3,)), table)))
    for name, x in arrays.items():
        for wrong in (np.ones((1,) * x.ndim), x[None]):  # both would broadcast
            if wrong.shape != x.shape:
                with pytest.raises(ValueError, match=f"array '{name}' has the shape"):
                    af.load(written(path, structure, arrays | {name: wrong}))


def test_flows_stacked_along_a_new_axis_come_back(path):
    flow = af.MAF(2, layers=1, hidden=(3,), backend="numpy")
    stacked = tree.map_arrays(flow, lambda x: np.stack([x, x + 1]))
    af.save(stacked, path)
    assert described(af.load(path, backend="numpy")) == described(stacked)


# Damaged files


def test_every_truncation_and_every_altered_byte_is_refused(intact, path):
    for index, byte in enumerate(intact):
        altered = intact[:index] + bytes([byte ^ 1]) + intact[index + 1 :]
        for data in (intact[:index], altered):
            path.write_bytes(data)
            with pytest.raises(ValueError, match=r"Cannot load .*model\.safetensors"):
                af.load(path)


def test_each_kind_of_bad_file_is_told_apart(intact, path):
    for data, message in [
        (b"", "truncated"),
        (intact[:50], "truncated"),
        (intact[:-1], "truncated"),
        (intact + b"\0", "too long"),
        (intact[:-1] + b"?", "checksum is wrong"),
        (b"PK\x03\x04 an archive of something else", "not a file that arrayflows"),
        (safetensors.numpy.save({"weight": table}), "not a file that arrayflows"),
        (resealed(metadata("?", version="2")), "version 2.*Upgrade"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            af.load(path)


COMPLEX = {"dtype": "C64", "shape": [], "data_offsets": [0, 8]}


@contextmanager
def little_memory():
    af.get_backend(), af.get_backend("numpy")  # importing these is not the file's doing
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_enormous_claims_are_refused_in_little_memory(path):
    def tensor(shape, size, dtype="F32"):
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
        return resealed(metadata("null") | {"x": entry}, bytes(min(size, 4)))

    brackets = b"[" * 10**5
    colliding = [[n * sys.hash_info.modulus, None] for n in range(300)]
    for data, message in [
        ((2**40).to_bytes(8, "little") + b"{}", "the limit is 16,777,216"),
        (len(brackets).to_bytes(8, "little") + brackets, "header is damaged"),
        (resealed(metadata("[" * 10**5 + "]" * 10**5)), "nested"),
        (resealed(metadata("[" * 200 + "]" * 200)), "nested more than 100"),
        (tensor([2**38], 2**40), "claims 1,099,511,627,776"),
        (tensor([2**40, 2**40], 4), "malformed"),
        (tensor([0, 2**63], 0), "malformed"),
        (tensor([2], 4, "BF16"), "malformed"),
        (resealed(metadata("null") | {"x": COMPLEX}, bytes(8)), "complex64|malformed"),
        (resealed(metadata("[" + "[]," * 10**6 + "[]]")), "more than 500,000 parts"),
        (resealed(metadata(json.dumps({"dict": colliding}))), "malformed"),
        (container.MAX_HEADER_BYTES.to_bytes(8, "little") + b"{}", "truncated"),
    ]:
        path.write_bytes(data)
        with little_memory(), pytest.raises(ValueError, match=message):
            af.load(path)


def test_what_follows_a_file_is_refused_unread(intact, path):
    path.write_bytes(intact)
    os.truncate(path, 2**27)
    with little_memory(), pytest.raises(ValueError, match="too long"):
        af.load(path)


@fuzz
@given(start=st.integers(0, 600), cut=st.integers(0, 20), patch=st.binary(max_size=20))
def test_spliced_bytes_are_refused(intact, scratch, start, cut, patch):
    data = intact[:start] + patch + intact[start + cut :]
    scratch.write_bytes(data if data != intact else b"")
    with pytest.raises(ValueError, match="Cannot load"):
        af.load(scratch)


KEYS = ["class", "tuple", "fields", "array", "dict", "float", "content", "low", "x"]
words = st.sampled_from([*KEYS, BOX, ENDS])
structures = st.recursive(
    st.none() | st.integers() | st.floats() | words,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(words, inner, max_size=2)
        | st.fixed_dictionaries(
            {"dict": st.lists(st.lists(inner, max_size=3), max_size=2)}
        )
    ),
    max_leaves=8,
)


def outcome(path, **options):
    """The refusal of a file, or else "loaded". Any other error fails the test."""
    with little_memory():
        try:
            af.load(path, backend="numpy", **options)
        except ValueError as error:
            return str(error)
    return "loaded"


@fuzz
@given(structures)
def test_any_structure_with_a_right_checksum_loads_or_is_refused(scratch, content):
    assert outcome(written(scratch, boxed(content))).startswith(("loaded", "Cannot"))


extremes = st.sampled_from([-1, 0, 2**31, 2**62, 10**30, math.inf, "", [], [2**40] * 2])


def slots(node):
    """Every (container, key) within some JSON."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def mutated(tree, data, values):
    """A copy in which a few values are deleted, swapped or replaced."""
    tree = copy.deepcopy(tree)
    for _ in range(data.draw(st.integers(1, 3))):
        if not (places := list(slots(tree))):
            break
        index = st.integers(0, len(places) - 1)
        (owner, key), (other, its) = places[data.draw(index)], places[data.draw(index)]
        match data.draw(st.sampled_from(["delete", "swap", "replace"])):
            case "delete":
                del owner[key]
            case "swap":
                owner[key], other[its] = map(copy.deepcopy, (other[its], owner[key]))
            case "replace":
                owner[key] = copy.deepcopy(data.draw(values))
    return tree


@pytest.fixture(scope="module")
def parts():
    """Each small module within the sample, and so most built-in classes, encoded."""
    nodes = [node for _, node in tree.walk(af.load(SAMPLE, backend="numpy"))]
    each = {type(node): node for node in nodes if isinstance(node, af.Module)}
    encoded = map(encoding.encode, each.values())
    return [pair for pair in encoded if len(pair[1]) < 20]


@fuzz
@given(st.data())
def test_a_mutated_model_with_a_right_checksum_loads_or_is_refused(
    parts, scratch, data
):
    structure, arrays = parts[data.draw(st.integers(0, len(parts) - 1))]
    names = st.sampled_from(sorted(name for name in tree.classes if "." not in name))
    structure = mutated(structure, data, extremes | names | structures)
    text = json.dumps(structure)
    used = {name: x for name, x in arrays.items() if json.dumps(name) in text}
    result = outcome(written(scratch, structure, used), dtype="float32")
    assert result.startswith(("loaded", "Cannot load"))


@fuzz
@given(st.data())
def test_a_mutated_header_with_a_right_checksum_loads_or_is_refused(
    intact, scratch, data
):
    end = 8 + int.from_bytes(intact[:8], "little")
    header = json.loads(intact[8:end])
    header["__metadata__"] = metadata(header["__metadata__"]["structure"]).popitem()[1]
    types = st.sampled_from(["F32", "F64", "BF16", "BOOL", "C64", "F4", "U64"])
    header = mutated(header, data, extremes | types | structures)
    scratch.write_bytes(resealed(header, intact[end:]))
    assert outcome(scratch).startswith(("loaded", "Cannot load"))


class Watched(af.Module):
    """Records whatever of its code runs."""

    content: object
    calls = []  # noqa: RUF012

    def __init__(self):
        self.calls.append("__init__")

    def __call__(self, raw):
        self.calls.append("__call__")
        return raw


def test_loading_imports_nothing_and_calls_no_constructor_or_constraint(path):
    watched = {"class": f"{__name__}.Watched", "fields": {"content": 1}}
    fields = {"raw": {"array": "x"}, "constraint": watched}
    shift = {"shift": {"class": "Constrained", "fields": fields}}
    written(path, {"class": "Shift", "fields": shift}, {"x": table})
    assert (outcome(path, dtype="float32"), Watched.calls) == ("loaded", [])
    for kind in ("class", "tuple"):
        written(path, boxed({kind: "wave._wave_params", "fields": {}}))
        before = set(sys.modules)
        assert outcome(path).startswith("Cannot load")
        assert set(sys.modules) == before
