"""The text of `Geometry.explain` and `Stack.explain`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from convkit.geometry._axis import Axis

if TYPE_CHECKING:
    from convkit.geometry._stack import Stack

_WHY_PADS = {
    "valid": "adds nothing",
    "same": "gives ceil(n / stride) windows, with any odd cell at the high end",
    "same_upper": "gives ceil(n / stride) windows, with any odd cell at the high end",
    "same_lower": "gives ceil(n / stride) windows, with any odd cell at the low end",
    "same_centered": "gives ceil(n / stride) windows, with their centres centred on the input",
    "full": "adds span - 1 cells at both ends",
    "causal": "adds span - 1 cells at the low end, so that no window looks ahead",
    "cover": "adds the least that makes a window end on the last cell",
}
# Longer axes are described by rule, without listing the skipped cells.
_LONGEST_LISTED = 1 << 22


def _cells(first: int, stop: int) -> str:
    return f"cell {first}" if stop == first + 1 else f"cells {first} to {stop - 1}"


def _listable(axis: Axis) -> bool:
    return axis.size <= _LONGEST_LISTED


def unread_cells(axis: Axis) -> list[int] | None:
    """The input cells that no tap reads; None if the axis is too long to list them."""
    return np.flatnonzero(axis.coverage() == 0).tolist() if _listable(axis) else None


def _unread(axis: Axis) -> list[str]:
    notes = []
    start = min(axis.kept.start, axis.size)
    stop = max(axis.kept.stop, start)
    reached = min(max(axis.reach - axis.low, start), stop)
    if start:
        notes.append(f"{_cells(0, start)}, cropped by the negative low pad")
    why = f"between taps (stride {axis.stride}, dilation {axis.dilation}, {axis.kernel} taps)"
    if _listable(axis):
        gaps = start + np.flatnonzero(axis.coverage()[start:reached] == 0)
        if gaps.size:
            more = f", ... ({gaps.size} in all)" if gaps.size > 8 else ""
            listed = ", ".join(map(str, gaps[:8]))
            notes.append(f"cell{'s' * (gaps.size > 1)} {listed}{more}, which fall {why}")
    elif axis.dilation > 1 or axis.stride > axis.kernel:
        notes.append(f"any cells that fall {why}")
    if reached < stop:
        notes.append(
            f"{_cells(reached, stop)}, after the last whole window; padding='cover' reaches the end"
        )
    if stop < axis.size:
        notes.append(f"{_cells(stop, axis.size)}, cropped by the negative high pad")
    return notes


def explain(axes: Sequence[Axis], padding_name: str | None, ceil_mode: bool) -> str:
    """A headline, then a paragraph for each axis."""
    lines = [
        f"input {tuple(a.size for a in axes)}, kernel {tuple(a.kernel for a in axes)}"
        f" -> output {tuple(a.windows for a in axes)}"
    ]
    if padding_name:
        lines.append(f"padding {padding_name!r} {_WHY_PADS[padding_name]}")
    for index, axis in enumerate(axes):
        room = axis.padded - axis.span
        rounding = "ceil" if axis.overhang else "floor"
        lines += [
            f"axis {index}: {axis.size} cells with pads {(axis.low, axis.high)} make {axis.padded}",
            f"  {axis.kernel} taps at dilation {axis.dilation} span {axis.span}",
            f"  windows at stride {axis.stride}: {rounding}(({axis.padded} - {axis.span})"
            f" / {axis.stride}) + 1 = {axis.windows}",
        ]
        if axis.overhang:
            lines.append(f"  ceil_mode keeps a last window that overhangs by {axis.overhang}")
        elif ceil_mode and room % axis.stride:
            lines.append("  ceil_mode adds no window, because it would start past the input")
        lines += [f"  unread: {note}" for note in _unread(axis)] or ["  every input cell is read"]
    return "\n".join(lines)


def joined(sizes: Sequence[int], sign: str = "x") -> str:
    """Sizes in the form 3x5."""
    return sign.join(map(str, sizes))


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows of text in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def explain_stack(stack: "Stack") -> str:
    """A headline, then a table with a row for each layer."""
    heads = ["layer", "kernel", "stride", "dilation", "pads", "output"]
    rows = [[*heads, "receptive field", "total stride", ""]]
    for number, (g, totals) in enumerate(zip(stack.layers, stack._totals)):
        window = map(joined, (g.kernel_size, g.stride, g.dilation))
        pads = ",".join(joined(pair, ":") for pair in g.pads)
        notes = [f"padding={g._padding_name!r}"] if g._padding_name else []
        notes += ["ceil_mode"] if g.ceil_mode else []
        sizes = map(joined, (g.output_shape, *totals))
        rows.append([str(number), *window, pads, *sizes, ", ".join(notes)])
    headline = (
        f"input {stack.spatial_shape} -> output {stack.output_shape}, "
        f"receptive field {stack.receptive_field}, stride {stack.stride}"
    )
    return f"{headline}\n{table(rows)}"
