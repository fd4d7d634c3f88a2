"""NumPy: `pad`, window views, and one slice operation for each tap."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from racing.peers import Entry


def tap_slices(row):
    """Yield each tap, and the index of the cells that it reads in the padded image."""
    output = row.output
    for tap in np.ndindex(row.kernel):
        index = [slice(None)] * len(row.x)
        for axis, t, n in zip(row.spatial_axes, tap, output):
            start = t * row.dilation
            index[axis] = slice(start, start + (n - 1) * row.stride + 1, row.stride)
        yield tap, tuple(index)


def column_axes(row):
    """Takes the axes of a window view, (*image axes, *kernel), to the row's order."""
    parts = {
        "C": (row.ndim + 1 if row.channels_last else 1,),
        "O": row.spatial_axes,
        "F": range(row.ndim + 2, 2 * row.ndim + 2),
    }
    return (0, *(axis for letter in row.order for axis in parts[letter]))


def entries(row, operands, threads):
    x = operands[0]
    widths = [(row.padding * (axis in row.spatial_axes),) * 2 for axis in range(len(row.x))]

    def padded(**options):
        return np.pad(x, widths, **options) if row.padding else x

    if row.op == "pad":
        yield Entry("pad", lambda: np.pad(x, widths, row.mode))
    elif row.op == "im2col":
        spans = [row.dilation * (k - 1) + 1 for k in row.kernel]
        steps = [row.stride if axis in row.spatial_axes else 1 for axis in range(x.ndim)]
        index = tuple(slice(None, None, step) for step in steps + [row.dilation] * row.ndim)
        axes = column_axes(row)

        def view():
            windows = sliding_window_view(padded(), spans, row.spatial_axes)
            return windows[index].transpose(axes).copy()

        yield Entry("sliding_window_view", view)
    elif row.op == "col2im":
        taps, columns = list(tap_slices(row)), x.transpose(np.argsort(column_axes(row)))
        inner = tuple(slice(low, low + n) for n, (low, _) in zip(row.x, widths))

        def scatter():
            image = np.zeros([n + sum(pair) for n, pair in zip(row.x, widths)], x.dtype)
            for tap, cells in taps:
                image[cells] += columns[(..., *tap)]
            return np.ascontiguousarray(image[inner])

        yield Entry("slices", scatter)
    elif row.op == "max_pool":
        taps = list(tap_slices(row))

        def maximum():
            image = padded(constant_values=-np.inf)
            return functools.reduce(np.maximum, (image[cells] for _, cells in taps))

        yield Entry("slices", maximum)
