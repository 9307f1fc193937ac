"""What we ask of CuPy, against the installed CuPy, which imports without a GPU."""

import ast
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import arrayflows as af
import arrayflows_cupy

# Members that we reach through an object, with the arguments that we give them.
MEMBERS = {
    "ndarray": "copy() get() astype(0) reshape(0) take(0,axis=0) mT "
    "flags data strides nbytes itemsize device __dlpack__ __dlpack_device__",
    "cuda.Device": "id __enter__",
    "cuda.Event": "record(0) synchronize()",
    "cuda.Graph": "launch()",
    "cuda.Memory": "size",
    "cuda.MemoryPool": "malloc(0) free_all_blocks()",
    "cuda.Stream": "begin_capture() end_capture() is_capturing() wait_event(0) "
    "synchronize() __enter__",
    "RawKernel": "__call__",
    "random": "standard_normal(0,dtype=0) random_sample(0,dtype=0)",
    "random.Generator": "standard_normal(0,dtype=0) random(0,dtype=0)",
    "random.RandomState": "standard_normal(0,dtype=0) random_sample(0,dtype=0)",
}


@pytest.fixture(scope="module")
def cupy(need):
    return need("cupy")


def sources(package):
    return [path.read_text() for path in Path(package.__file__).parent.rglob("*.py")]


def signature(function):
    """Cython leaves a signature on the first line of a docstring, with C types."""
    try:
        return inspect.signature(function)
    except ValueError:
        stated = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
    names = [re.search(r"\**\w*(?:=|$)", part)[0] for part in stated.split(", ")]
    parameters = ", ".join(name.replace("=", "=0") for name in names)
    return inspect.signature(eval(f"lambda {parameters}: 0"))


def check(owner, node, leading=0):
    """Check that an expression's member exists, and takes the arguments of its call."""
    called = isinstance(node, ast.Call)
    member = reduce(
        getattr, ast.unparse(node.func if called else node).split("."), owner
    )
    if called:
        keywords = {keyword.arg: 0 for keyword in node.keywords}
        signature(member).bind(*[0] * (leading + len(node.args)), **keywords)


def test_every_call_of_the_module(cupy):
    scope = type("Scope", (), {"cupy": cupy})
    nodes = [
        node for text in sources(arrayflows_cupy) for node in ast.walk(ast.parse(text))
    ]
    uses = [
        node
        for node in nodes
        if isinstance(node, ast.Call | ast.Attribute)
        and re.fullmatch(r"cupy(\.\w+)+", ast.unparse(getattr(node, "func", node)))
    ]
    assert len(uses) > 50
    for node in uses:
        check(scope, node)


@pytest.mark.parametrize("name", MEMBERS)
def test_every_member_of_an_object(cupy, name):
    owner = reduce(getattr, name.split("."), cupy)
    for use in MEMBERS[name].split():
        check(owner, ast.parse(use, mode="eval").body, isinstance(owner, type))


def test_the_namespace_has_all_that_the_library_uses(cupy):
    from arrayflows_cupy.backend import CupyBackend

    backend, text = CupyBackend(), "".join(sources(af))
    names = set(re.findall(r"(?:\bxp|namespace\(\w+\))\.((?:linalg\.)?[a-z]\w*)", text))
    assert len(names) > 50
    for name in names:
        assert reduce(getattr, name.split("."), backend.xp) is not None
    for name in re.findall(r'special\("(\w+)"\)', text):
        assert isinstance(backend.special(name), cupy.ufunc)
    assert callable(cupy.add.at)


def test_the_triangular_solver(cupy):
    """This one module cannot be imported without cuBLAS."""
    path = Path(cupy.__file__).parents[1] / "cupyx/scipy/linalg/_solve_triangular.py"
    [solver] = [x for x in ast.parse(path.read_text()).body if hasattr(x, "args")]
    assert solver.name == "solve_triangular"
    assert "lower" in [argument.arg for argument in solver.args.args[2:]]


def test_cupy_without_a_gpu_says_so(cupy):
    if cupy.cuda.is_available():
        pytest.skip("there is a GPU")
    assert "cupy" not in af.available_backends()
    with pytest.raises(ImportError, match=r"cupy backend is unavailable.*no GPU"):
        af.NSF(2, backend="cupy")
