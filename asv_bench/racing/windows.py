"""How a filter's cost grows with its window, and with its array."""

from dataclasses import replace
from typing import NamedTuple

from benchmarks.filter_rows import FilterRow
from racing import sections, timing
from racing.report import Table, ms, verdict


class Widening(NamedTuple):
    """A row may take `most` times as long as it does with a window of side `narrow`."""

    row: FilterRow
    narrow: int
    most: float


_PICTURE = (2048, 2048)
WIDENINGS = (
    Widening(FilterRow("side-mean", "uniform_filter", _PICTURE, size=201), 21, 2),
    Widening(FilterRow("side-variance", "var_pool", _PICTURE, size=201), 21, 2),
    Widening(FilterRow("side-maximum", "maximum_filter", _PICTURE, size=201), 21, 2),
    Widening(FilterRow("side-kernel", "correlate", _PICTURE, size=201), 21, 4),
    Widening(FilterRow("side-median", "median_filter", (2000000,), "float64", size=10001), 101, 3),
)
# One filter of each family, to be timed again on ten times the cells.
SCALED = (
    FilterRow("cells-gaussian", "gaussian_filter", _PICTURE, sigma=2),
    FilterRow("cells-kernel", "correlate", _PICTURE, size=65),
    FilterRow("cells-mean", "uniform_filter", _PICTURE, size=101),
    FilterRow("cells-variance", "var_pool", _PICTURE, size=21),
    FilterRow("cells-maximum", "maximum_filter", _PICTURE, "uint16", size=51),
    FilterRow("cells-disk", "maximum_filter", _PICTURE, "uint16", radius=5),
    FilterRow("cells-median", "median_filter", (1024, 1024), "uint16", size=9),
)
ROWS = (*(widening.row for widening in WIDENINGS), *SCALED)


def _widenings(widenings, settings):
    columns = ["row", "side", "ms", "wide side", "wide ms", "ratio", "at most", "result"]
    table = Table("A wide window's time over a narrow one's", columns)
    for wide, narrow, most in widenings:
        calls = {row.size: row.call(row.operands()) for row in (replace(wide, size=narrow), wide)}
        short, long = timing.interleave(calls, settings.seconds).values()
        cells = (str(narrow), ms(short), str(wide.size), ms(long), f"{long / short:.2f}")
        table.add(wide.name, *cells, str(most), verdict(long <= most * short))
    return table


def tables(rows, settings):
    """The tables of `rows`, which are some of `ROWS`, or their shrunken forms."""
    named = {row.name: row for row in rows}
    widenings = [w._replace(row=named[w.row.name]) for w in WIDENINGS if w.row.name in named]
    scaled = [named[row.name] for row in SCALED if row.name in named]
    made = [_widenings(widenings, settings)] if widenings else []
    if scaled:
        made.append(sections.tenfold("a filter's cells", scaled, settings))
    return made
