"""The rows of the GPU race: their sizes, and what each is held to."""

import dataclasses
import math

import numpy as np

from benchmarks import filter_rows, workloads
from convkit._args.basic import ceil_div

# A copy reaches its rate only on arrays several times larger than the card's cache.
FILLING_BYTES = 2**28
_JUDGED_FILTERS = ("gaussian_filter", "uniform_filter", "maximum_filter")


def load():
    """The CPU's rows, those that only the GPU races, and the filters."""
    extra = workloads.load(workloads.FOLDER / "gpu_workloads.jsonl")
    return [*workloads.load(), *extra, *filter_rows.load()]


def is_filter(row):
    return isinstance(row, filter_rows.FilterRow)


def peer(row):
    return "cupyx" if is_filter(row) else "torch"


def target(row):
    """What a row is held to, and the least that its time over convkit's may be."""
    if is_filter(row):
        return ("cupyx", 2.0) if row.op in _JUDGED_FILTERS else (None, None)
    if row.op not in workloads.CONVOLUTIONS:
        return "copy", 0.85
    if row.op == "conv" and (row.groups == row.channels or row.ndim > 3):
        return "torch", 1.0
    return ("torch", 0.7) if (row.op, row.dtype) == ("conv", "float32") else (None, None)


def enlarged(row, least_bytes=FILLING_BYTES):
    """`row` with a batch so large that its image and its result hold `least_bytes` together.

    A filter has no batch, and stays as it is.
    """
    if is_filter(row):
        return row
    if row.op in ("im2col", "col2im"):
        depth = row.channels * math.prod(row.kernel)
    else:
        depth = row.filters or row.channels
    windows = math.prod(row.spatial if row.op == "pad" else row.output)
    item = (math.prod(row.x[1:]) + depth * windows) * np.dtype(row.dtype).itemsize
    return dataclasses.replace(row, x=(max(row.x[0], ceil_div(least_bytes, item)), *row.x[1:]))


def shrunken(row):
    """A row of the same kind that is small enough for the mock of a GPU."""
    if is_filter(row):
        size, radius, sigma = min(row.size, 5), min(row.radius, 2), min(row.sigma, 1)
        return dataclasses.replace(row, size=size, radius=radius, sigma=sigma).shrunken()
    groups = min(row.groups, 2)
    channels, filters = (groups * min(n // row.groups, 3) for n in (row.channels, row.filters))
    span = max(row.dilation * max(row.kernel, default=1), row.padding + 1)
    spatial = [min(n, span + 1) for n in row.spatial]
    x = (1, *spatial, channels) if row.channels_last else (1, channels, *spatial)
    return dataclasses.replace(row, x=x, filters=filters, groups=groups)
