"""How Sphinx builds the manual: `nox -s docs`."""

import inspect
from importlib.metadata import version as installed_version

from sphinx.ext.autodoc.mock import _MockObject
from sphinx.util.inspect import stringify_signature
from sphinx.util.logging import getLogger

import arrayflows

project = html_title = "arrayflows"
release = installed_version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

myst_heading_anchors = 3
smartquotes_action = "De"  # dashes and ellipses, but not the quotes of "relu"

# Docstrings put code in single backticks, and describe types in words.
default_role = "literal"
add_module_names = False
autoclass_content = "both"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False  # keeps "device, dtype: ..." as one entry
toc_object_entries_show_parents = "hide"

# The adapters are read without their hosts. Sphinx's stand-ins lack the `|` of
# `Tensor | None`, and no backend can be loaded on them.
autodoc_mock_imports = ["flax", "jax", "numpyro", "pyro", "sbi", "sklearn", "torch"]
_MockObject.__or__ = _MockObject.__ror__ = lambda self, other: self
arrayflows.backend.get_backend = lambda name: None

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False


def check_reference(app, env):
    """Warn of each public name that the API reference leaves out."""
    described = {name.rpartition(".")[2] for name in env.domains["py"].objects}
    for name in sorted(set(arrayflows.__all__) - described):
        getLogger(__name__).warning("api.md does not describe %s", name)


def keep_colons(app, what, name, obj, options, lines):
    """Give a property an empty type, or napoleon takes all before a colon for one."""
    if what == "property" and any(lines):
        lines[0] = rf": \ {lines[0]}"  # the escape keeps "L." from being a list


def constructor_signature(app, what, name, obj, options, signature, returns):
    """Show a class with the arguments of `__init__`, where Sphinx takes `__new__`'s."""
    if what != "class" or issubclass(obj, tuple):
        return None
    if obj.__init__ in (object.__init__, _MockObject.__init__):
        return "", None
    _, *arguments = inspect.signature(obj.__init__).parameters.values()
    own = inspect.Signature(arguments)
    return stringify_signature(own, show_annotation=False), None


def skip_tuple_fields(app, what, name, obj, skip, options):
    """The class describes these, and their own docstrings say nothing."""
    return (obj.__doc__ or "").startswith("Alias for field number") or None


def setup(app):
    app.connect("autodoc-process-signature", constructor_signature)
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
    app.connect("env-check-consistency", check_reference)
