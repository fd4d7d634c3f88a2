"""Examples in the manual and in docstrings, the table of translations, and blend_tiles.py."""

import doctest
import functools
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import convkit as ck

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRANSLATING = ROOT / "docs" / "translating.md"


def run_examples(text, name):
    """Run the examples of a page or a docstring in one namespace, and return it."""
    # A blank line in place of each fence ends the expected output, and keeps the line numbers.
    text = re.sub(r"(?m)^ *```.*$", "", text)
    page = doctest.DocTestParser().get_doctest(text, {"__name__": "page"}, name, name, 0)
    for example in page.examples:
        if not example.options.get(doctest.SKIP):
            for module in re.findall(r"^(?:import|from) (\w+)", example.source):
                pytest.importorskip(module)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    report = []
    assert not runner.run(page, out=report.append, clear_globs=False).failed, "".join(report)
    return page.globs


@pytest.mark.parametrize(
    "path", [page for page in PAGES if ">>> " in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(path.read_text("utf-8"), path.name)


def docstrings():
    """Each public docstring that has an example, once."""
    found = {}
    for module in (ck, ck.conventions, ck.geometry, ck.mapped, ck.plot, ck.reference, ck.testing):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found.setdefault(value.__doc__, path)
            for key in vars(value) if isinstance(value, type) else ():
                if not key.startswith("_"):
                    found.setdefault(getattr(value, key).__doc__, f"{path}.{key}")
    return {path: text for text, path in found.items() if ">>> " in (text or "")}


@pytest.mark.parametrize("name", docstrings())
def test_docstring(name):
    plt.switch_backend("agg")
    run_examples(docstrings()[name], name)
    plt.close("all")


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(ck.__all__) <= set(re.findall(r"\.\. auto\w+:: (?:convkit\.)?(\w+)", text))


def run_operator(op, *inputs, **attributes):
    helper = pytest.importorskip("onnx").helper
    feeds = {f"x{i}": np.ascontiguousarray(value) for i, value in enumerate(inputs)}
    graph = helper.make_graph(
        [helper.make_node(op, feeds, ["y"], **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    return session.run(None, feeds)[0]


def names_for(library, call, arrays):
    """What the left side of a row needs, besides the page's arrays."""
    head = re.match(r"\w+", call)[0]
    if library == "torch":
        torch = pytest.importorskip("torch")
        tensors = {k: torch.from_numpy(v) for k, v in arrays.items() if isinstance(v, np.ndarray)}
        return {"torch": torch, "F": torch.nn.functional, **tensors}
    if library == "ONNX":
        return {head: functools.partial(run_operator, head)}
    package = {"JAX": "jax", "SciPy": "scipy", "scikit-image": "skimage"}[library]
    return {head: pytest.importorskip(f"{package}.{head}")}


def translations():
    for section in TRANSLATING.read_text("utf-8").split("\n## ")[1:]:
        library = section.splitlines()[0]
        for line in re.findall(r"(?m)^\| `.*", section):
            theirs, ours = re.fullmatch(r"\| `(.*)` \| `(.*)` \|", line).groups()
            yield pytest.param(library, theirs, ours, id=theirs)


@pytest.mark.parametrize(("library", "theirs", "ours"), list(translations()))
def test_translation(library, theirs, ours):
    arrays = run_examples(TRANSLATING.read_text("utf-8"), TRANSLATING.name)
    want = np.asarray(eval(theirs, {**arrays, **names_for(library, theirs, arrays)}))
    got = eval(ours, arrays)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_blended_tiles_have_no_seams():
    pytest.importorskip("OpenImageIO")
    script = runpy.run_path(str(ROOT / "docs" / "examples" / "blend_tiles.py"))
    map_tiles, stretch, seams = map(script.get, ("map_tiles", "stretch_contrast", "seam_strength"))
    image, weights = script["load"](None)[::3, ::3], script["fading_weights"](64)
    np.testing.assert_allclose(map_tiles(np.copy, image, 64, 32, weights), image, atol=1e-6)
    assert seams(map_tiles(stretch, image, 64, 64), 64) > 2 * seams(image, 64)
    assert seams(map_tiles(stretch, image, 64, 32, weights), 64) < 1.1 * seams(image, 64)
