"""bottleneck's moving windows along one axis. It has no threads."""

from functools import partial

import bottleneck
import numpy as np

from racing.peers import Entry

_FUNCTIONS = {
    "uniform_filter": bottleneck.move_mean,
    "maximum_filter": bottleneck.move_max,
    "median_filter": bottleneck.move_median,
}
_COMPILED_TYPES = ("float32", "float64", "int32", "int64")


def entries(row, operands, threads):
    if row.op in _FUNCTIONS and len(row.axes) == 1 and row.dtype in _COMPILED_TYPES:
        function, (axis,) = _FUNCTIONS[row.op], row.axes
        # Each of its windows ends at its result, and none is padded.
        yield Entry(
            function.__name__,
            partial(function, operands[0], row.side, axis=axis),
            partial(np.roll, shift=-(row.side // 2), axis=axis),
            levels=int(row.op == "uniform_filter"),
            region=row.interior,
        )
