"""From a pool's axes and types to a plan that the compiled engine runs."""

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.numbers import INT64, code_of
from convkit._backends.cpu.pool.axes import PLAIN, SPREAD, Axis
from convkit._backends.cpu.pool.boxes import cut
from convkit._backends.specs import ImageSpec
from convkit._ext.core.staging import cell_code
from convkit._ext.pool.forward import PoolPlan

SUM, MAX, ARGMAX = range(3)  # as in _ext/kernels/pool.h
# The engine has room for this many axes, besides one for the parts of a complex number.
_MOST_AXES = 11
LEAST_PREFETCHED_BYTES = 1 << 20


def has_many_axes(spec: ImageSpec) -> bool:
    """Whether only contiguous operands, whose batch axes join, are sure to fit the engine."""
    return len(spec.image_shape) > _MOST_AXES and len(spec.batch) > 1


def _lowest(dtype: DType, arithmetic: DType) -> bytes:
    lowest = np.iinfo(dtype).min if dtype.kind in "iu" else 0 if dtype.kind == "b" else -np.inf
    return np.array(lowest, arithmetic).tobytes()


def _describe(axis: Axis, op: int) -> dict[str, int]:
    return {
        "kind": axis.kind,
        "cells": axis.cells,
        "outputs": axis.outputs,
        "kernel": axis.kernel,
        "stride": axis.stride,
        "dilation": axis.dilation,
        "low": axis.low,
        "inverse": pow(axis.stride, -1, axis.dilation),
        "count_first": axis.counted[0],
        "count_stop": axis.counted[1],
        "source_step": axis.cell_steps[0],
        "target_step": axis.output_steps[0],
        "weight": axis.cell_steps[1] if op == ARGMAX else 0,
        "box": axis.box,
        "taps": axis.taps,
    }


def make_plan(
    op: int,
    axes: list[Axis],
    source: NDArray,
    target: DType,
    arithmetic: DType,
    *,
    source_offset: int = 0,
    target_offset: int = 0,
    index_offset: int = 0,
    average: bool = False,
    divisor: float | None = None,
    p: float = 0,
) -> PoolPlan:
    """Cut `axes` into boxes, and describe the pool to the engine.

    The source and the target are the first arrays over the cells and the outputs; under ARGMAX
    the index is the second over the cells. A SUM is an `average`, or else a `p`-norm.
    """
    size = arithmetic.itemsize
    source_code = code_of(source.dtype, arithmetic)
    adjoint = any(axis.kind == SPREAD for axis in axes)
    # The first pass can read the array itself if its cells need no work and lie as in scratch.
    direct = (
        source_code == cell_code(arithmetic)
        and not (p or adjoint)
        and axes[-1].cell_steps[0] == size
        and any(axis.kind != PLAIN for axis in axes[-2:])
    )
    effort = 8 if p not in (0, 1, 2) else 1 if direct and op != ARGMAX else 2.5
    overlaps = any(axis.outputs > 1 and axis.kernel >= 3 * axis.stride for axis in axes)
    options = {
        "op": op,
        "arithmetic": cell_code(arithmetic),
        "source_code": source_code,
        "target_code": code_of(target, arithmetic),
        "source_offset": source_offset,
        "target_offset": target_offset,
        "index_offset": index_offset,
        "direct": direct,
        # Where each cell is compared many times, look for NaN once instead.
        "screen": op == MAX and overlaps and arithmetic != INT64,
        # Any of these bytes may be read, even between the cells that the pool needs.
        "dense_bytes": source.nbytes if source.flags.c_contiguous else -(2**62),
        "prefetch": source.flags.c_contiguous and source.nbytes > LEAST_PREFETCHED_BYTES,
        "divide_before": average and adjoint,
        "divide_after": average and not adjoint,
        "by_counts": average and divisor is None,
        # Beyond these bounds, a norm is the same to the last bit or overflows.
        "p": p and min(max(p, 2.0**-60), 2.0**60),
        # Plain powers lose a small p's accuracy, and nearly always overflow for a large one.
        "always_scale": p and not 1 / 16 <= p <= 8 * size,
        "pair_step": source.itemsize // 2 if p and source.dtype.kind == "c" else 0,
        **cut(axes, size, op == SUM, effort)._asdict(),
    }
    return PoolPlan(
        options,
        [_describe(axis, op) for axis in axes],
        _lowest(source.dtype, arithmetic),
        np.array(divisor or 1, arithmetic).tobytes(),
    )
