"""CNTK's six index maps: their sizes, their type and their memory."""

import functools
import math
from typing import NamedTuple

import numpy as np

from convkit._args.basic import MAX_SIZE, Shape, checked_size
from convkit._args.dtypes import DType, NDArray
from convkit._config import MEMORY_BYTES, chosen_threads
from convkit._ext.mapped.maps import MapBuilder
from convkit.geometry._mapped_axis import MappedAxis

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_INT32_MAX = 2**31 - 1


class ConvolveMaps(NamedTuple):
    """The index maps of a `ConvolveGeometry`: read-only 1-D arrays of one integer type.

    A row is a flat position in the output, and a column is one in the input.

    Attributes
    ----------
    mp_row_col : ndarray
        For each row, the column under the kernel's centre, which may lie in the padding.
    mp_row_iwht : ndarray
        For each row, where its kernel starts in ``w.ravel()``.
    mp_row_run : ndarray
        For each row, where its record starts in `runs`.
    runs : ndarray
        Records of ``[taps skipped, count, *offsets, *masks]``. Offsets count from the row's
        column. A mask is -1 for a tap on the input and 0 for one on padding.
    mp_row_indices : ndarray
        For each row, where its record starts in `indices`.
    indices : ndarray
        Records of ``[count, *offsets]``, for the taps on the input only.
    """

    mp_row_col: NDArray
    mp_row_iwht: NDArray
    mp_row_run: NDArray
    runs: NDArray
    mp_row_indices: NDArray
    indices: NDArray


ConvolveMaps.__module__ = "convkit.geometry"


def _check_memory(entries: int, dtype: DType, output_shape: Shape) -> None:
    size = entries * dtype.itemsize
    if size > MEMORY_BYTES:
        raise MemoryError(
            f"The maps for output_shape={output_shape} need at least {size:,} bytes "
            f"({size / 2**30:,.1f} GiB), but this machine has {MEMORY_BYTES / 2**30:,.1f} GiB. "
            "Use a smaller input or kernel, or convkit.conv and the pools, which need no maps."
        )


class MappedGeometry:
    """What backends see of a `ConvolveGeometry`: its resolved axes, and its maps.

    It does not refer to the `ConvolveGeometry`, which can therefore keep specs without a cycle
    that would delay freeing the maps.
    """

    def __init__(self, axes: tuple[MappedAxis, ...]) -> None:
        self.axes = axes
        self.input_shape = tuple(axis.size for axis in axes)
        self.kernel_shape = tuple(axis.kernel for axis in axes)
        self.output_shape = tuple(axis.length for axis in axes)
        self.kernel_count = math.prod(axis.kernels for axis in axes)
        checked_size(self.output_shape, "output_shape")

    def _largest_index(self) -> int:
        """The largest magnitude of a column, an offset, a cell that is read or a weight's start."""
        lowest = highest = offset = cell = 0
        for axis in self.axes:
            centre = (axis.kernel - 1) // 2 * axis.dilation
            beyond = axis.kernel // 2 * axis.dilation
            last = (axis.windows - 1) * axis.stride + centre - axis.low
            last += axis.group_of(axis.maps - 1) * axis.kernel * axis.dilation
            lowest = lowest * axis.size + centre - axis.low
            highest = highest * axis.size + last
            offset = offset * axis.size + beyond
            cell = cell * axis.size + min(last + beyond, axis.size - 1)
        weight = (self.kernel_count - 1) * math.prod(self.kernel_shape)
        return max(-lowest - 1, highest, offset, cell, weight)

    @functools.cached_property
    def maps(self) -> ConvolveMaps:
        rows, largest = math.prod(self.output_shape), self._largest_index()
        # The builder's own tables are no larger than this much, so it is checked first.
        _check_memory(4 * rows + 3 * math.prod(self.kernel_shape), _INT32, self.output_shape)
        if largest > MAX_SIZE:
            raise ValueError(
                f"The maps for input_shape={self.input_shape} hold indices up to {largest}, which "
                "overflows 64 bits. Use smaller pads or dilations."
            )
        builder = MapBuilder(self.axes)
        runs, indices = builder.record_lengths()
        dtype = _INT32 if max(largest, runs) <= _INT32_MAX else _INT64
        lengths = (rows, rows, rows, runs, rows, indices)
        _check_memory(sum(lengths), dtype, self.output_shape)
        # One block is large enough for huge pages sooner, and malloc recycles it whole.
        block = np.empty(sum(lengths), dtype)
        ends = [sum(lengths[: i + 1]) for i in range(len(lengths))]
        parts = [slice(end - n, end) for end, n in zip(ends, lengths)]
        builder.build([block[part] for part in parts], chosen_threads.get())
        # Kernels trust the maps. Views of a read-only block cannot be made writable.
        block.flags.writeable = False
        return ConvolveMaps(*(block[part] for part in parts))
