"""Examples in the manual and in docstrings, and blend_tiles.py."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from pages import run_examples

import convkit as ck

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_blended_tiles_have_no_seams():
    pytest.importorskip("OpenImageIO")
    script = runpy.run_path(str(ROOT / "docs" / "examples" / "blend_tiles.py"))
    map_tiles, stretch, seams = map(script.get, ("map_tiles", "stretch_contrast", "seam_strength"))
    image, weights = script["load"](None)[::3, ::3], script["fading_weights"](64)
    np.testing.assert_allclose(map_tiles(np.copy, image, 64, 32, weights), image, atol=1e-6)
    assert seams(map_tiles(stretch, image, 64, 64), 64) > 2 * seams(image, 64)
    assert seams(map_tiles(stretch, image, 64, 32, weights), 64) < 1.1 * seams(image, 64)
