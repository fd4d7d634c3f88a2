"""Imports point down the layers, and nothing is public by accident."""

import ast
import inspect
import os
import re
import sys
from pathlib import Path

import pytest
from processes import run_python

import convkit as ck

PACKAGE = Path(__file__).parents[1] / "convkit"
# Lets a new interpreter find the same convkit as this one.
SEARCH_PATH = os.pathsep.join([str(Path(ck.__file__).parents[1]), *sys.path])
# From the top down. A module may import from its own row, and from those below it.
LAYERS = [
    {"__main__", "_cli", "testing", "plot", "conventions", "ndimage", "nn"},
    {"__init__"},
    {"_ops", "mapped"},
    {"_dispatch"},
    {"_backends"},
    {"reference"},
    {"geometry"},
    {"_config"},
    {"_ext"},
    {"_args"},
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
# The imports that point up. Neither runs while its module loads.
LAZY = {"__init__": LAYERS[0], "geometry": {"plot"}}
PUBLIC = {"conventions", "geometry", "mapped", "ndimage", "nn", "plot", "reference", "testing"}


def part_of(module):
    """The entry of `LAYERS` that a dotted name lies in."""
    part = [*module.split("."), "__init__"][1]
    return part if part in DEPTH else "__init__"


def imports():
    """For each import in the package: its file, what it names, and whether it runs on loading."""
    for path in sorted(PACKAGE.rglob("*.py")):
        tree = ast.parse(path.read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(PACKAGE), prefix + alias.name, node in tree.body


IMPORTS = [(Path(path.parts[0]).stem, path, name, eager) for path, name, eager in imports()]
INTERNAL = [row for row in IMPORTS if row[2].partition(".")[0] == "convkit"]


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")} == {
        part if (PACKAGE / part).is_dir() else f"{part}.py" for part in DEPTH
    }


def test_imports_point_down():
    upward = [
        f"{path} imports {name}"
        for part, path, name, eager in INTERNAL
        if DEPTH[part_of(name)] < DEPTH[part] and (eager or part_of(name) not in LAZY.get(part, ()))
    ]
    assert upward == []


def test_compiled_modules_import_down_too():
    for path in (PACKAGE / "_ext").rglob("*.p[yx][xd]"):
        names = re.findall(r"(?m)^\s*(?:from|c?import) (convkit[\w.]*)", path.read_text("utf-8"))
        assert all(DEPTH[part_of(name)] >= DEPTH["_ext"] for name in names), path


def test_the_reference_shares_only_argument_parsing():
    used = {part_of(name) for part, _, name, _ in INTERNAL if part == "reference"}
    assert used == {"reference", "_args"}


def test_nothing_checked_against_the_reference_calls_it():
    users = {part for part, _, name, _ in INTERNAL if part_of(name) == "reference"}
    assert users <= {"__init__", "reference", "testing"}


def test_only_dispatch_and_the_backends_know_other_array_libraries():
    libraries = {"array_api_compat", "cupy", "dask", "jax", "torch"}
    uses = {(part, name.partition(".")[0]) for part, _, name, _ in IMPORTS} - {("nn", "torch")}
    assert {part for part, library in uses if library in libraries} == {"_dispatch", "_backends"}


def test_nn_computes_only_through_the_public_functions():
    used = {part_of(name) for part, _, name, _ in INTERNAL if part == "nn"}
    assert used == {"nn", "__init__", "_args"}


def test_no_other_module_has_a_public_name():
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    names = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths}
    assert {name for name in names if "._" not in f".{name}"} - {"reference.mapped"} == PUBLIC


@pytest.mark.parametrize("name", ["convkit", *(f"convkit.{name}" for name in sorted(PUBLIC))])
def test_a_namespace_holds_only_what_it_exports(name):
    if name == "convkit.nn":
        pytest.importorskip("torch")
    __import__(name)
    module = sys.modules[name]
    visible = {key for key in dir(module) if not key.startswith("_")}
    listed = PUBLIC if sys.modules.get("torch") else PUBLIC - {"nn"}
    assert visible == set(module.__all__) | (listed if module is ck else set())
    assert [key for key in visible if not inspect.getdoc(getattr(module, key))] == []


def test_looking_through_the_package_does_not_import_torch():
    code = """
        import inspect, pydoc, sys, convkit
        inspect.getmembers(convkit), pydoc.render_doc(convkit)
        print("torch" in sys.modules)
    """
    assert run_python(code, PYTHONPATH=SEARCH_PATH) == "False"


def test_without_torch_nn_says_what_to_install():
    code = """
        import inspect, pydoc, sys
        sys.modules["torch"] = None
        import convkit
        inspect.getmembers(convkit), pydoc.render_doc(convkit)
        assert not hasattr(convkit, "nn")
        for line in "import convkit.nn", "from convkit import nn", "convkit.nn":
            try:
                exec(line)
            except Exception as error:
                print(type(error).__name__, error)
    """
    kinds = ("ModuleNotFoundError", "ModuleNotFoundError", "AttributeError")
    assert run_python(code, PYTHONPATH=SEARCH_PATH).splitlines() == [
        f"{kind} convkit.nn needs torch. Run `pip install torch`." for kind in kinds
    ]
