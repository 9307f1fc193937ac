"""`arrayflows.__all__` is complete, and each name in it is documented."""

import inspect

import pytest

import arrayflows as af

PACKAGES = "bijections distributions estimation flows images io networks training"
# The examples of other names use these: get_backend, the variational fits, and save.
WITHOUT_EXAMPLE = {"Backend", "Evidence", "VariationalHistory", "load"}
DEFINED = [name for name in af.__all__ if not inspect.ismodule(getattr(af, name))]


@pytest.mark.parametrize("package", PACKAGES.split())
def test_the_top_level_has_the_names_of_each_package(package):
    assert set(getattr(af, package).__all__) <= set(af.__all__)


def test_each_name_has_a_docstring_with_an_example():
    """test_docs.py runs the examples."""
    assert all(getattr(af, name).__doc__ for name in af.__all__)
    bare = {name for name in DEFINED if ">>> " not in getattr(af, name).__doc__}
    assert bare <= WITHOUT_EXAMPLE
