"""From a pool's axes and types to a plan that the compiled driver runs."""

import numpy as np

from convkit._args.dtypes import DType, NDArray, extreme_of_none
from convkit._backends.cpu import machine
from convkit._backends.cpu.finish import plan_finish
from convkit._backends.cpu.numbers import INT64, code_of, value_type
from convkit._backends.cpu.pool.axes import PLAIN, SPREAD, PoolAxis
from convkit._backends.cpu.pool.boxes import cut
from convkit._backends.specs import ImageSpec
from convkit._ext.core.staging import cell_code
from convkit._ext.pool.forward import PoolPlan

SUM, MAX, ARGMAX = range(3)  # as in _ext/kernels/pool.h
# The driver has room for this many axes, besides one for the parts of a complex number.
_MOST_AXES = 11
_SCALED_NORM = 1000  # the effort of each term, if a norm must scale its windows


def has_many_axes(spec: ImageSpec) -> bool:
    """Whether only contiguous operands, whose batch axes join, are sure to fit the driver."""
    return len(spec.image_shape) > _MOST_AXES and len(spec.batch) > 1


def _lowest(dtype: DType, arithmetic: DType, reverse: bool) -> bytes:
    """The maximum of no cells. Reversal negates a float, and keeps the range of an int64."""
    if dtype.kind == "c":  # a sum or a norm, which needs none
        return bytes(arithmetic.itemsize)
    negated = reverse and arithmetic != INT64
    extreme = extreme_of_none(dtype, smallest=negated).astype(arithmetic)
    return (-extreme if negated else extreme).tobytes()


def _describe(axis: PoolAxis, op: int) -> dict[str, int]:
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
        "chunk": axis.chunk,
    }


def make_plan(
    op: int,
    axes: list[PoolAxis],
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
    reverse: bool = False,
) -> PoolPlan:
    """Cut `axes` into boxes, and describe the pool to the driver.

    The source and the target are the first arrays over the cells and the outputs; under ARGMAX
    the index is the second over the cells. A SUM is an `average`, or else a `p`-norm. With
    `reverse`, the order of the cells is turned around as they are staged, and back at the end.
    """
    size = arithmetic.itemsize
    source_code = code_of(source.dtype, arithmetic)
    adjoint = any(axis.kind == SPREAD for axis in axes)
    # The first pass can read the array itself if its cells need no work and lie as in scratch.
    direct = (
        source_code == cell_code(arithmetic)
        and not (p or adjoint or reverse)
        and axes[-1].cell_steps[0] == size
        and any(axis.kind != PLAIN for axis in axes[-2:])
    )
    effort = 8 if p not in (0, 1, 2) else 1 if direct and op != ARGMAX else 2.5
    overlaps = any(axis.outputs > 1 and axis.kernel >= 3 * axis.stride for axis in axes)
    options = {
        "op": op,
        "arithmetic": cell_code(arithmetic),
        "source_code": source_code,
        "finish": plan_finish(arithmetic, target),
        "source_offset": source_offset,
        "target_offset": target_offset,
        "index_offset": index_offset,
        "direct": direct,
        "reverse": reverse,
        # Where each cell is compared many times, look for NaN once instead.
        "screen": op == MAX and overlaps and arithmetic != INT64,
        # Any of these bytes may be read, even between the cells that the pool needs.
        "dense_bytes": source.nbytes if source.flags.c_contiguous else -(2**62),
        "prefetch": source.flags.c_contiguous and source.nbytes > machine.current.prefetch_bytes,
        "divide_before": average and adjoint,
        "divide_after": average and not adjoint,
        "by_counts": average and divisor is None,
        # Beyond these bounds, a norm is the same to the last bit or overflows.
        "p": p and min(max(p, 2.0**-60), 2.0**60),
        # Plain powers lose a small p's accuracy, and nearly always overflow for a large one.
        "always_scale": p and not 1 / 16 <= p <= 8 * size,
        "pair_step": source.itemsize // 2 if p and source.dtype.kind == "c" else 0,
        **cut(axes, size, op == SUM, effort, _SCALED_NORM if p else effort)._asdict(),
    }
    return PoolPlan(
        options,
        [_describe(axis, op) for axis in axes],
        _lowest(value_type(source.dtype), arithmetic, reverse),
        np.array(divisor or 1, arithmetic).tobytes(),
    )
