"""The usual `col2im` of small planes, whose cells collect their taps in registers.

A depthwise transposed convolution is the same sum, if all the taps read one plane and are weighted.
"""

import math

import numpy as np

from convkit._args.basic import ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64
from convkit._backends.specs import Col2imSpec
from convkit._config import chosen_threads
from convkit._ext.core.staging import cell_code
from convkit._ext.lowering.collect import CollectPlan
from convkit.geometry._axis import Axis

_MOST_SIDE = 256  # cells, windows or padding on an axis, which bounds the plan's tables
_MOST_TAPS = 64  # each is a stream of memory; and so few need no wider sum
_LEAST_WIDTH = 4  # narrower rows leave too many lanes empty
_STREAM_AHEAD = 12 * CACHE_LINE  # within a tap, if a plane's columns are too many to fetch whole


def can_collect(axes: tuple[Axis, ...], dtype: DType) -> bool:
    return (
        len(axes) == 2
        and dtype in (FLOAT32, FLOAT64)
        and math.prod(a.kernel for a in axes) <= _MOST_TAPS
        and all(a.stride == 1 or (a.stride, a.dilation) == (2, 1) for a in axes)
        and all(max(a.size, a.windows, abs(a.low), a.dilation) <= _MOST_SIDE for a in axes)
        and all(a.high >= 0 for a in axes)
        and axes[1].size >= _LEAST_WIDTH
    )


def _landings(down: Axis, taps: int, tap_step: int, window_step: int) -> NDArray:
    """For each row of the image, a `ck_landing`."""
    positions = np.arange(down.size)[:, None] + down.low - np.arange(down.kernel) * down.dilation
    windows, between = np.divmod(positions, down.stride)
    lands = (between == 0) & (windows >= 0) & (windows < down.windows)
    first, counts = lands.argmax(axis=1), lands.sum(axis=1)
    offsets = first * taps * tap_step + windows[np.arange(down.size), first] * window_step
    return np.stack([offsets, counts, first * taps], axis=1).astype(np.intp)


def plan_collect(axes: tuple[Axis, ...], dtype: DType, planes: int, weighted: bool) -> CollectPlan:
    (down, row), size = axes, dtype.itemsize
    window_step = row.windows * size
    tap_step = 0 if weighted else down.windows * window_step
    columns_bytes = down.kernel * row.kernel * down.windows * window_step
    plane_step = down.windows * window_step if weighted else columns_bytes
    # Cell j of a phase takes window j - shift.
    shifts = [(t * row.dilation - row.low) // row.stride for t in range(max(row.kernel, 3))]
    starts = [t * tap_step - shift * size for t, shift in enumerate(shifts)]
    phase_bytes = ceil_div(ceil_div(row.size, row.stride) * size, CACHE_LINE) * CACHE_LINE
    windows = np.arange(phase_bytes // size) - np.array(shifts[: row.kernel])[:, None]
    landings = _landings(down, row.kernel, tap_step, window_step)
    landings[:, 0] += starts[0]
    reach = [start - starts[0] for start in starts[: row.kernel]]
    return CollectPlan(
        landings,
        -((windows >= 0) & (windows < row.windows)).astype(f"i{size}"),
        type=cell_code(dtype),
        width=row.size,
        stride=row.stride,
        odd_first=row.low % row.stride,
        plane_step=plane_step,
        down_step=down.stride * row.kernel * tap_step - down.dilation * window_step,
        tap_steps=(starts[1] - starts[0], starts[2] - starts[1]),
        before=max(-starts[0], 0) - min(reach),
        after=max(starts[0], 0) + max(reach) + phase_bytes,
        ahead=(
            ceil_div(4096, plane_step) * plane_step
            if plane_step <= machine.current.l2 // 4
            else _STREAM_AHEAD
        ),
        w_down=down.stride * row.kernel,
        cycles=planes
        * (columns_bytes + down.size * row.size * size)
        / machine.current.bytes_per_cycle,
    )


def collect(spec: Col2imSpec, cols: NDArray, out: NDArray) -> bool:
    """Write plain sums of columns that have the result's type. Returns whether it could."""
    plan = spec.plans.get("cpu collect")
    if plan is None:
        axes, planes = spec.geometry._axes, math.prod(spec.shape[:-2])
        plain = (spec.order, spec.mode) == ("CFO", "constant") and not spec.mean
        suits = plain and not spec.channels_last and can_collect(axes, spec.dtype)
        plan = spec.plans.put(
            "cpu collect", suits and plan_collect(axes, spec.dtype, planes, False)
        )
    if not (plan and cols.flags.c_contiguous and out.flags.c_contiguous):
        return False
    plan.run(cols, out, chosen_threads.get())
    return True
