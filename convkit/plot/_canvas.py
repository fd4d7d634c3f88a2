"""What the pictures share: matplotlib, loaded on first use, and an Axes with its legend."""

import functools
import importlib
from typing import Any

from convkit.geometry._explain import joined

_CELL_INCHES = 0.3
ORANGE, EDGE, PADDING = "#d95f02", "#aaaaaa", "#e6e6e6"
sizes = functools.partial(joined, sign="×")


def matplotlib(module: str) -> Any:
    try:
        return importlib.import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Run `pip install matplotlib`.") from error


class Canvas:
    """Unit cells on one matplotlib Axes, with y growing downwards, and a legend of what is used."""

    def __init__(self, ax: Any) -> None:
        self.ax, self.legend = ax, dict[str, Any]()
        self.rectangle = matplotlib("patches").Rectangle
        self.blues = matplotlib("cm").Blues

    def text(self, x: float, y: float, text: object, **style: Any) -> None:
        self.ax.text(x, y, str(text), **{"ha": "center", "va": "center", "size": 8, **style})

    def finish(self, title: str, margin: float, width: float, bottom: float) -> tuple[float, float]:
        """Add the title and the legend, and return a size in inches that suits the figure."""
        self.ax.set(xlim=(-margin - 0.5, width + 0.5), ylim=(bottom, -0.3), aspect="equal")
        self.ax.set_axis_off()
        self.ax.set_title(title, size=9)
        labels = sorted(self.legend)
        handles = [self.legend[label] for label in labels]
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
        self.ax.legend(handles, labels, **place, ncols=2, frameon=False, fontsize=8)
        least = max(4.2, 0.075 * max(map(len, title.splitlines())))
        return max(least, (width + margin + 2) * _CELL_INCHES), bottom * _CELL_INCHES + 1.45
