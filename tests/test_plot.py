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


def test_without_matplotlib(monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("matplotlib.figure", "matplotlib.pyplot"):
            patch.setitem(sys.modules, module, None)
        assert ck.Geometry((5,), 3)._repr_png_() is None
        with pytest.raises(ImportError, match="pip install matplotlib"):
            ck.plot.geometry(ck.Geometry((5,), 3))
