"""`plot.geometry`, and the picture that a notebook shows."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import convkit as ck


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def counts(figure):
    """The numbers written in the cells, in reading order."""
    texts = (text for text in figure.axes[0].texts if text.get_size() == 8)
    return [int(text.get_text()) for text in texts if text.get_text().isdigit()]


def legend(figure):
    return {text.get_text() for text in figure.axes[0].get_legend().get_texts()}


@pytest.mark.parametrize("shape", [(11,), (6, 9)])
@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "padding": "same"}, {"stride": 4, "dilation": 2, "padding": 3}],
)
def test_cells_show_the_coverage(shape, options):
    g = ck.Geometry(shape, 3, **options)
    assert counts(ck.plot.geometry(g)) == g.coverage().ravel().tolist()


def test_each_row_marks_one_windows_taps():
    g = ck.Geometry((7,), 2, stride=2, dilation=3, padding=(2, 0))
    rows = [line.get_xdata() for line in ck.plot.geometry(g).axes[0].lines]
    np.testing.assert_array_equal(rows, [np.arange(9)[window] for window in g.windows()])


def test_the_legend_names_what_is_drawn():
    g = ck.Geometry((7, 9), 3, stride=2, padding=((1, 0), (-1, 1)), ceil_mode=True)
    assert {"padding", "cropped", "overhang", "taps of the last window"} <= legend(
        ck.plot.geometry(g)
    )
    assert "padding" not in legend(ck.plot.geometry(ck.Geometry((4,), 2)))


def test_a_long_axis_shows_its_ends():
    shown = counts(ck.plot.geometry(ck.Geometry((10**12, 3, 3), 3)))
    assert shown == [1, 2, *[3] * 28, 2, 1, *[1] * 6]


def test_draws_on_given_axes():
    figure, (left, right) = plt.subplots(ncols=2)
    assert ck.plot.geometry(ck.Geometry((4, 4), 2), ax=right) is figure
    assert right.texts
    assert not left.texts


def test_only_a_geometry_is_drawn():
    with pytest.raises(TypeError, match="Geometry"):
        ck.plot.geometry((4, 4))


def test_a_notebook_gets_a_png_and_no_stray_figure():
    assert ck.Geometry((5, 5), 3)._repr_png_().startswith(b"\x89PNG")
    assert not plt.get_fignums()


def marks(figure):
    """For each array of a stack's picture, how many boxes mark what the result reads."""
    boxes = figure.axes[0].collections
    return [len(box.get_paths()) for box in boxes if box.get_label().startswith("read by")]


@pytest.mark.parametrize(("ndim", "want"), [(1, [9, 3, 1]), (2, [81, 9, 1]), (3, [9, 3, 1] * 3)])
def test_a_stack_shows_the_cells_that_its_middle_result_reads(ndim, want):
    layers = [{"kernel_size": 3, "stride": 2}, {"kernel_size": 3, "dilation": 2, "padding": 1}]
    figure = ck.plot.geometry(ck.geometry.Stack((15,) * ndim, layers))
    assert marks(figure) == want
    assert "receptive field 11" in figure.axes[0].get_title()
    assert "the next layer's padding" in legend(figure)


@pytest.mark.parametrize("shape", [(10**12,), (10**9, 224)])
def test_a_long_and_deep_stack_shows_its_ends_without_cells(shape):
    figure = ck.plot.geometry(ck.geometry.Stack(shape, [{"kernel_size": 3, "padding": 1}] * 200))
    names = {text.get_text().partition(":")[0] for text in figure.axes[0].texts}
    assert {"input", "layer 0", "layer 199"} <= names and "layer 100" not in names
    assert set(marks(figure)) == {1}
    assert max(figure.get_size_inches()) < 20


@pytest.mark.parametrize("shape", [(0,), (0, 3)])
def test_a_notebook_shows_a_stack_even_if_it_reads_nothing(shape):
    stack = ck.geometry.Stack(shape, [{"kernel_size": 1, "padding": 2}])
    assert stack._repr_png_().startswith(b"\x89PNG")
    assert not plt.get_fignums()
    assert marks(ck.plot.geometry(stack)) == [0, 1]


def test_without_matplotlib(monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("matplotlib.figure", "matplotlib.pyplot"):
            patch.setitem(sys.modules, module, None)
        assert ck.Geometry((5,), 3)._repr_png_() is None
        with pytest.raises(ImportError, match="pip install matplotlib"):
            ck.plot.geometry(ck.Geometry((5,), 3))
