"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`."""

import re

import convkit

project = "convkit"
release = convkit.__version__
html_title = f"convkit {release}"
html_theme = "furo"
html_show_copyright = False

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
]
exclude_patterns = ["_build", "examples"]
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False

plot_pre_code = "import convkit as ck"
plot_formats = [("png", 110)]
plot_include_source = True
plot_html_show_formats = False
plot_html_show_source_link = False


def escape_shapes(app, what, name, obj, options, lines):
    """Keep the stars of "array, shape (*batch, C)" from being read as emphasis."""
    lines[:] = [
        line.replace("*", r"\*") if re.search(r"array, shape [^`]*$", line) else line
        for line in lines
    ]


def setup(app):
    app.connect("autodoc-process-docstring", escape_shapes, priority=400)  # before napoleon
