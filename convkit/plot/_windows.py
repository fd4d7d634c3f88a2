"""Draw a geometry: a grid for two axes, and otherwise a strip for each axis."""

from typing import Any

from convkit.geometry import Geometry
from convkit.geometry._axis import Axis
from convkit.plot._canvas import EDGE, ORANGE, PADDING, Canvas, sizes
from convkit.plot._cells import Cell, Kind, cells_of, shortened, taps_of

_PURPLE, _UNREAD = "#7b3294", "#fde0dd"
_STYLES: dict[Kind, dict[str, Any]] = {
    Kind.CROPPED: {"facecolor": _UNREAD, "hatch": "xxx", "label": "cropped"},
    Kind.PADDING: {"facecolor": PADDING, "label": "padding"},
    Kind.OVERHANG: {"facecolor": "white", "hatch": "///", "label": "overhang"},
}


class _Windows(Canvas):
    def cell(self, x: int, y: float, kind: Kind, reads: int, most: int) -> None:
        if kind == Kind.GAP:
            self.text(x, y, "·", color="gray")
            return
        style = _STYLES.get(kind, {"facecolor": _UNREAD, "label": "input, never read"})
        if kind == Kind.INPUT:
            self.text(x, y, reads if reads < 1000 else f"{reads:.0e}", size=8 - 2 * (reads > 99))
            if reads:
                shade = self.blues(0.12 + 0.4 * reads / most)
                style = {"facecolor": shade, "label": "input, with times read"}
        patch = self.rectangle((x - 0.5, y - 0.5), 1, 1, edgecolor=EDGE, lw=0.5, **style)
        self.legend[style["label"]] = self.ax.add_artist(patch)

    def strip(self, axis: Axis, top: float, name: str, most_windows: int) -> tuple[int, float]:
        """One axis, above a row of taps for each window. Returns its width and bottom."""
        cells = cells_of(axis, 33)
        most = max(cell.reads for cell in cells)
        self.text(-0.8, top + 1, name, ha="right")
        for x, cell in enumerate(cells):
            self.cell(x, top + 1, cell.kind, cell.reads, most)
            self.index(x, top + 0.15, cell)
        y = top + 1.3
        for window in shortened(0, axis.windows, most_windows):
            y += 0.65
            self.text(-0.8, y, "⋮" if window is None else f"window {window}", ha="right", size=7)
            if window is not None:
                taps = taps_of(axis, window, cells)
                (self.legend["taps of a window"],) = self.ax.plot(
                    taps, [y] * len(taps), "o-", color=ORANGE, ms=4.5, lw=1
                )
        return len(cells), y + 0.5

    def index(self, x: float, y: float, cell: Cell, **style: Any) -> None:
        if cell.kind in (Kind.INPUT, Kind.CROPPED):
            text = str(cell.position)
            text = text if len(text) < 5 else "…" + text[-2:]
            self.text(x, y, text, size=6, color="dimgray", **style)

    def grid(self, down: Axis, across: Axis) -> tuple[int, float]:
        """Both axes, with the taps of the first and last windows. Returns the width and bottom."""
        rows, columns = cells_of(down, 21), cells_of(across, 21)
        most = max(row.reads for row in rows) * max(column.reads for column in columns)
        for x, column in enumerate(columns):
            self.index(x, 0.15, column)
        for y, row in enumerate(rows, 1):
            self.index(-0.7, y, row, ha="right")
            for x, column in enumerate(columns):
                self.cell(x, y, max(row.kind, column.kind), row.reads * column.reads, most)
        windows = [("first", 0, 0, ORANGE, 0.84)]
        if down.windows * across.windows > 1:
            windows.append(("last", down.windows - 1, across.windows - 1, _PURPLE, 0.66))
        for name, i, j, colour, side in windows:
            for y in taps_of(down, i, rows):
                for x in taps_of(across, j, columns):
                    corner = (x - side / 2, y + 1 - side / 2)
                    tap = self.rectangle(corner, side, side, fill=False, color=colour, lw=1.4)
                    self.legend[f"taps of the {name} window"] = self.ax.add_artist(tap)
        return len(columns), len(rows) + 0.6


def _title(g: Geometry) -> str:
    return (
        f"input {sizes(g.spatial_shape)}, kernel {sizes(g.kernel_size)} "
        f"→ output {sizes(g.output_shape)}\n"
        f"stride {sizes(g.stride)}, dilation {sizes(g.dilation)}, "
        f"pads {', '.join(map(str, g.pads))}"
    )


def draw_windows(g: Geometry, ax: Any) -> tuple[float, float]:
    """Fill `ax`, and return a size in inches that suits its figure."""
    canvas = _Windows(ax)
    if g.ndim == 2:
        margin, (width, bottom) = 1.5, canvas.grid(*g._axes)
    else:
        margin, width, bottom = 3.0, 0, -0.6
        for number, axis in enumerate(g._axes):
            name, most_windows = (f"axis {number}", 7) if g.ndim > 1 else ("cells", 17)
            length, bottom = canvas.strip(axis, bottom + 0.6, name, most_windows)
            width = max(width, length)
    return canvas.finish(_title(g), margin, width, bottom)
