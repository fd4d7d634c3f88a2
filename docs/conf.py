"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`."""

import base64
import importlib.util
import re

from docutils import nodes
from docutils.parsers.rst import Directive

import convkit

project = "convkit"
release = convkit.__version__
html_title = f"convkit {release}"
html_theme = "furo"
html_show_copyright = False

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "examples"]
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_mock_imports = [] if importlib.util.find_spec("torch") else ["torch"]
autodoc_member_order = "bysource"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False


class GeometryPicture(Directive):
    """Shows an expression for a `Geometry` or a `Stack`, and its picture in a notebook."""

    has_content = True

    def run(self):
        code = "\n".join(self.content)
        g = eval(code, {"ck": convkit})
        uri = "data:image/png;base64," + base64.b64encode(g._repr_png_()).decode()
        picture = nodes.image(uri=uri, alt=g.explain(), align="center")
        return [nodes.literal_block(code, code, language="python"), picture]


def escape_shapes(app, what, name, obj, options, lines):
    """Keep the stars of "array, shape (*batch, C)" from being read as emphasis."""
    lines[:] = [
        line.replace("*", r"\*") if re.search(r"array, shape [^`]*$", line) else line
        for line in lines
    ]


def setup(app):
    app.add_directive("geometry", GeometryPicture)
    app.connect("autodoc-process-docstring", escape_shapes, priority=400)  # before napoleon
