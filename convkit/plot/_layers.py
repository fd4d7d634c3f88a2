"""Draw a stack: what its middle result reads of the input, and of each layer's output.

Level i is the input of layer i, and the level after the last layer is the output.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from convkit.geometry import Geometry, Stack
from convkit.geometry._axis import Axis
from convkit.geometry._trace import Trace
from convkit.plot._canvas import EDGE, ORANGE, PADDING, Canvas, matplotlib, sizes
from convkit.plot._cells import shortened

_Span: TypeAlias = tuple[float, float]
_MOST_LEVELS, _READ = 56, "#f59a57"
# In the canvas's units: the least side of a cell that is drawn, of a mark, and of a row or a plane.
_LEAST_CELL, _LEAST_MARK, _ROW, _PLANE = 0.2, 0.06, 0.45, 4.5


class _Ruler(NamedTuple):
    """Where one axis of one level lies in the picture."""

    origin: float
    cell: float
    size: int
    padded: range

    @classmethod
    def around(cls, centre: float, cell: float, size: int, padded: range) -> "_Ruler":
        return cls(centre - cell * (padded.start + padded.stop) / 2, cell, size, padded)

    @property
    def shows_cells(self) -> bool:
        return self.cell >= _LEAST_CELL

    def at(self, position: float) -> float:
        return self.origin + position * self.cell

    def span(self, cells: range) -> _Span:
        return self.at(cells.start), self.at(cells.stop)

    def borders(self) -> list[float]:
        return [self.at(i) for i in range(1, self.size)] if self.shows_cells else []

    def marks(self, trace: Trace, level: int) -> list[_Span]:
        """The cells that are read; or, where cells are too small to show, their extent."""
        if self.shows_cells:
            return [self.span(range(cell, cell + 1)) for cell in trace.cells(level)]
        extent = trace.extent(level)
        start, stop = self.span(extent)
        return [(start, max(stop, start + _LEAST_MARK))] if extent else []


class _Layers(Canvas):
    def __init__(self, ax: Any, stack: Stack) -> None:
        super().__init__(ax)
        collections = matplotlib("collections")
        self.polygons, self.lines = collections.PolyCollection, collections.LineCollection
        self.layers, self.levels = stack.layers, shortened(0, len(stack.layers) + 1, _MOST_LEVELS)
        self.shapes = [stack.spatial_shape, *(g.output_shape for g in stack.layers)]
        result = tuple(n // 2 for n in stack.output_shape)
        self.traces = stack._traces(result)
        self.label = f"read by result {result if len(result) > 1 else result[0]}"
        # A result that reads nothing of a level on one axis reads nothing of it on the others.
        self.reached = {
            level
            for level in self.levels
            if level is not None and all(trace.extent(level) for trace in self.traces)
        }

    def padded(self, level: int, axis: int) -> range:
        low, high = self.layers[level].pads[axis] if level < len(self.layers) else (0, 0)
        return range(-max(low, 0), self.shapes[level][axis] + max(high, 0))

    def name(self, level: int) -> str:
        return f"layer {level - 1}" if level else "input"

    def boxes(self, across: Sequence[_Span], down: Sequence[_Span], **style: Any) -> None:
        """A box for each pair of spans."""
        corners = [
            [(left, top), (right, top), (right, bottom), (left, bottom)]
            for (left, right), (top, bottom) in itertools.product(across, down)
        ]
        self.ax.add_collection(self.polygons(corners, lw=0, **style), autolim=False)
        if corners and "label" in style:
            self.legend[style["label"]] = self.rectangle((0, 0), 1, 1, color=style["facecolor"])

    def array(self, across: _Ruler, down: _Ruler, marks: Sequence[list[_Span]]) -> None:
        """One level's padding and cells, and the `marks` across and down."""
        (left, right), (top, bottom) = inner = [r.span(range(r.size)) for r in (across, down)]
        outer = [ruler.span(ruler.padded) for ruler in (across, down)]
        if any(ruler.padded != range(ruler.size) for ruler in (across, down)):
            self.boxes(outer[:1], outer[1:], facecolor=PADDING, label="the next layer's padding")
        self.boxes(inner[:1], inner[1:], facecolor=self.blues(0.2), label="other cells")
        self.boxes(*marks, facecolor=_READ, label=self.label)
        lines = [[(x, top), (x, bottom)] for x in (left, *across.borders(), right)]
        lines += [[(left, y), (right, y)] for y in (top, *down.borders(), bottom)]
        self.ax.add_collection(self.lines(lines, color=EDGE, lw=0.4), autolim=False)

    def planes(self) -> tuple[float, float, float]:
        """Two axes: a plane for each level, in reading order. Returns margin, width and bottom."""
        columns = math.ceil(len(self.levels) / math.ceil(len(self.levels) / 7))
        width, height = _PLANE + 0.9, _PLANE + 2.1
        for place, level in enumerate(self.levels):
            row, column = divmod(place, columns)
            x, y = (column + 0.5) * width, row * height + 1.2 + _PLANE / 2
            if level is None:
                self.text(x, y, "⋯", size=14)
                continue
            self.text(x, row * height + 0.2, f"{self.name(level)}: {sizes(self.shapes[level])}")
            if level:
                self.text(x, row * height + 0.75, _window(self.layers[level - 1]), size=6)
            padded = [self.padded(level, axis) for axis in (0, 1)]
            # A long, thin plane is stretched, so that its short side still shows.
            longest = max(1, *map(len, padded))
            cells = [min(0.6, _PLANE / min(longest, 4 * max(1, len(p)))) for p in padded]
            down, across = rulers = [*map(_Ruler.around, (y, x), cells, self.shapes[level], padded)]
            marks = [ruler.marks(trace, level) for ruler, trace in zip(rulers, self.traces)]
            self.array(across, down, marks[::-1])
            if level in self.reached:
                region = sizes([len(trace.extent(level)) for trace in self.traces])
                self.text(x, y + _PLANE / 2 + 0.3, f"region {region}", size=6, color=ORANGE)
        return 0, columns * width, math.ceil(len(self.levels) / columns) * height

    def links(
        self, axis: Axis, trace: Trace, level: int, rulers: Sequence[_Ruler], y: _Span
    ) -> None:
        """Join what is read of `level` to the windows that read it, which are drawn below."""
        (above, below), (top, bottom) = rulers, y
        if above.shows_cells and below.shows_cells:
            cells = list(trace.cells(level))
            lines = [
                [(above.at(cell + 0.5), top), (below.at(window + 0.5), bottom)]
                for window, cell in itertools.product(trace.cells(level + 1), cells)
                if cell + axis.low - window * axis.stride in range(0, axis.span, axis.dilation)
            ]
            self.ax.add_collection(self.lines(lines, color=ORANGE, lw=0.5), autolim=False)
        else:
            ends = *above.span(trace.extent(level)), *below.span(trace.extent(level + 1))[::-1]
            self.ax.fill(ends, (top, top, bottom, bottom), color=ORANGE, alpha=0.25, lw=0.5)

    def rows(self) -> tuple[float, float, float]:
        """A row for each level, and a column for each axis. Returns margin, width and bottom."""
        ndim, height = len(self.traces), 1.4 if len(self.levels) < 16 else 0.8
        tops = [0.5 + place * height for place in range(len(self.levels))]
        names = [*map(self.row_name, self.levels)]
        for top, name in zip(tops, names):
            self.text(-0.5, top + _ROW / 2, name, ha="right", size=7)
        shown = [(top, level) for top, level in zip(tops, self.levels) if level is not None]
        left = 0.0
        for axis, trace in enumerate(self.traces):
            longest = max(len(self.padded(level, axis)) for _, level in shown)
            width = min(22, 30 / ndim, 0.7 * max(longest, 3))
            if ndim > 1:
                self.text(left + width / 2, 0, f"axis {axis}")
            rulers: dict[int, _Ruler] = {}
            for top, level in shown:
                size, padded = self.shapes[level][axis], self.padded(level, axis)
                cell = min(width / max(1, len(padded)), max(0.3, width / longest))
                ruler = rulers[level] = _Ruler.around(left + width / 2, cell, size, padded)
                marks = ruler.marks(trace, level) if level in self.reached else []
                self.array(ruler, _Ruler(top, _ROW, 1, range(1)), (marks, [(top, top + _ROW)]))
                self.text(left + width + 0.2, top + _ROW / 2, size, ha="left", size=7)
                if level - 1 in self.reached:
                    pair, y = (rulers[level - 1], ruler), (top - height + _ROW, top)
                    self.links(self.layers[level - 1]._axes[axis], trace, level - 1, pair, y)
            left += width + 0.8 + 0.21 * len(str(longest))
        return 0.19 * max(map(len, names)), left - 0.8, tops[-1] + 0.9

    def row_name(self, level: int | None) -> str:
        if level is None:
            return "⋮"
        return self.name(level) + (f": {_window(self.layers[level - 1])}" if level else "")


def _window(g: Geometry) -> str:
    """The kernel, and any stride or dilation. One number serves where all axes agree."""
    parts = {"kernel": g.kernel_size, "stride": g.stride, "dilation": g.dilation}
    return ", ".join(
        f"{name} {sizes(values if len(set(values)) > 1 else values[:1])}"
        for name, values in parts.items()
        if name == "kernel" or max(values) > 1
    )


def draw_layers(stack: Stack, ax: Any) -> tuple[float, float]:
    """Fill `ax`, and return a size in inches that suits its figure."""
    canvas = _Layers(ax, stack)
    title = (
        f"input {sizes(stack.spatial_shape)} → output {sizes(stack.output_shape)}\n"
        f"receptive field {sizes(stack.receptive_field)}, stride {sizes(stack.stride)}"
    )
    return canvas.finish(title, *(canvas.planes() if len(stack.stride) == 2 else canvas.rows()))
