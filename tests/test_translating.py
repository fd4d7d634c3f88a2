"""Every row of docs/translating.md, against the library that it names."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from onnx_nodes import run_runtime
from pages import run_examples

import convkit as ck

PAGE = (Path(__file__).parent.parent / "docs" / "translating.md").read_text("utf-8")
PACKAGES = {"JAX": "jax", "NumPy and SciPy": "scipy", "scikit-image": "skimage"}
# Each axis meets an even and an odd kernel on an even and an odd length.
SIZES = [((8, 11), (3, 4)), ((8, 11), (4, 5)), ((9, 10), (5, 3)), ((9, 10), (2, 2))]


def rows():
    for section in PAGE.split("\n## ")[1:]:
        library = section.splitlines()[0]
        for line in re.findall(r"(?m)^\| `.*", section):
            theirs, ours = re.fullmatch(r"\| `(.*)` \| `(.*)` \|", line).groups()
            yield pytest.param(library, theirs, ours, id=theirs)


@functools.cache
def arrays_of(size, k):
    """The page's arrays, made at other sizes."""
    page, changes = re.subn(r"(?m)^>>> size, k = .*", f">>> size, k = {size}, {k}", PAGE)
    assert changes == 1
    return run_examples(page, "translating.md")


def names_for(library, call, arrays):
    """What the left side of a row needs, besides the page's arrays."""
    head = re.match(r"\w+", call)[0]
    if library == "torch":
        torch = pytest.importorskip("torch")
        tensors = {k: torch.from_numpy(v) for k, v in arrays.items() if isinstance(v, np.ndarray)}
        return {"torch": torch, "F": torch.nn.functional, **tensors}
    if library == "ONNX":
        return {head: lambda *inputs, **attributes: run_runtime(head, inputs, attributes)[0]}
    return {} if head == "np" else {head: pytest.importorskip(f"{PACKAGES[library]}.{head}")}


def assert_sides_agree(library, theirs, ours, arrays):
    left = functools.partial(eval, theirs, {**arrays, **names_for(library, theirs, arrays)})
    if library == "JAX":  # One compilation, not one for each step.
        left = pytest.importorskip("jax").jit(left)
    got, want = eval(ours, {**arrays}), np.asarray(left())
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, err_msg=f"k={arrays['k']}")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("library", "theirs", "ours"), list(rows()))
def test_row(library, theirs, ours):
    for size, k in SIZES:
        assert_sides_agree(library, theirs, ours, arrays_of(size, k))


@pytest.mark.parametrize(
    ("library", "theirs", "ours"), [row for row in rows() if re.search(r"\bkernel\b", row.id)]
)
def test_row_with_complex_weights(library, theirs, ours):
    for size, k in SIZES:
        arrays = arrays_of(size, k)
        image, kernel = (arrays[name][0, 0] + 1j * arrays[name][0, 1] for name in "xw")
        assert_sides_agree(library, theirs, ours, {**arrays, "image": image, "kernel": kernel})


@pytest.mark.parametrize("n", [4, 5])
@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_torch_pads_before_it_crops(mode, n):
    torch = pytest.importorskip("torch")
    x = np.arange(float(n))[None]
    for crop, pad in [(1, 1), (2, 3), (n - 1, 2), (n, 3), (n + 1, 3)]:
        want = torch.nn.functional.pad(torch.from_numpy(x), (-crop, pad), mode).numpy()
        assert np.array_equal(ck.pad(x, (0, pad), mode, axes=1)[:, crop:], want)
    with pytest.raises(ValueError, match="leaves none"):
        ck.pad(x, (-n, 3), mode, axes=1)
