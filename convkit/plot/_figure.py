"""Put the picture of a geometry or a stack in a figure."""

import io
from typing import Any

from convkit.geometry import Geometry, Stack
from convkit.plot._canvas import matplotlib
from convkit.plot._layers import draw_layers
from convkit.plot._windows import draw_windows


def _draw(g: Geometry | Stack, ax: Any) -> tuple[float, float]:
    return draw_layers(g, ax) if isinstance(g, Stack) else draw_windows(g, ax)


def _fill(figure: Any, g: Geometry | Stack) -> Any:
    width, height = _draw(g, figure.add_subplot())
    figure.set_size_inches(width, height)
    figure.subplots_adjust(0.02, 0.85 / height, 0.98, 1 - 0.5 / height)
    return figure


def detached(g: Geometry | Stack) -> Any:
    """A figure that pyplot does not know of, so that it opens no window and needs no closing."""
    return _fill(matplotlib("figure").Figure(), g)


def png(g: Geometry | Stack) -> bytes:
    """The picture as a PNG file."""
    stream = io.BytesIO()
    detached(g).savefig(stream, format="png", dpi=110)
    return stream.getvalue()


def geometry(g: Geometry | Stack, *, ax: Any = None) -> Any:
    """Draw the input, its padding, the taps of the windows, and how often each cell is read.

    Two spatial axes make a grid, which marks the first and last windows. Any other number makes a
    strip for each axis, with a row for each window. A long axis shows its two ends.

    Of a `Stack`, it draws the input and each layer's output, and marks what the middle result reads
    there: in planes for two axes, and otherwise in rows. A long axis is drawn to scale without its
    cells, and the middle of a very deep stack is left out.

    Parameters
    ----------
    g : Geometry or Stack
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new pyplot figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import convkit as ck
    >>> figure = ck.plot.geometry(ck.Geometry((6, 8), 3, stride=2, padding="same"))
    >>> figure.axes[0].get_title().splitlines()[0]
    'input 6×8, kernel 3×3 → output 3×4'
    """
    if not isinstance(g, Geometry | Stack):
        raise TypeError(f"g must be a Geometry or a Stack, but got {type(g).__name__}.")
    if ax is None:
        return _fill(matplotlib("pyplot").figure(), g)
    _draw(g, ax)
    return ax.figure
