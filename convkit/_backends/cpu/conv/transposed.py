"""`conv_transpose`, which is also the gradient of `conv` in x, under any padding mode."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from convkit._args.dtypes import DType, NDArray, accumulator
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import margins, operands
from convkit._backends.cpu.conv.ending import Ending, end_apart, end_bias, fused
from convkit._backends.cpu.conv.forward import arithmetic, few_axes, flipped
from convkit._backends.cpu.conv.phases import spread
from convkit._backends.cpu.conv.temporaries import Box, boxes, image_shape, slices, wide_boxes
from convkit._backends.cpu.finish import write_sums
from convkit._backends.cpu.lowering.collect import can_collect, plan_collect
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.numbers import value_type
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.core.cache import Cache

_SLAB_CELLS = 1 << 15  # that take about as long to fold as one more slab takes to start
_WIDEST_COLLECTED = 5  # taps; the phases of a wider kernel share their loads between rows


def _kept(spec: ConvSpec) -> tuple[range, ...]:
    """The cells of each axis that cropping leaves."""
    kept = spec.plans.get("kept")
    return kept or spec.plans.put("kept", tuple(axis.kept for axis in spec.geometry._axes))


def _kept_in(spec: ConvSpec, part: Box | None) -> tuple[Box, tuple[slice, ...]]:
    """Those in a part of the spatial axes; and their index in it, unless they are all of it."""
    whole = part or tuple(map(range, spec.geometry.spatial_shape))
    kept = tuple(
        range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(_kept(spec), whole)
    )
    before = [slice(None)] * (len(spec.batch) + (not spec.channels_last))
    within = [slice(a.start - b.start, a.stop - b.start) for a, b in zip(kept, whole)]
    return spec.plans.put(("kept", part), (kept, () if kept == whole else (*before, *within)))


def _spread_kept(
    spec: ConvSpec,
    y: NDArray,
    w: NDArray,
    bias: NDArray | None,
    x: NDArray,
    dtype: DType,
    packed: Cache | None = None,
    ending: Ending | None = None,
    part: Box | None = None,
) -> None:
    """Write all of x, and drop what lands on padding. x may be a `part` of the spatial axes."""
    regions, place = spec.plans.get(("kept", part)) or _kept_in(spec, part)
    if place:
        operands.write_bias(spec, x, bias)
        if not all(regions):
            return
        x = x[place]
    spread(spec, spec.geometry._axes, y, w, bias, x, regions, dtype, packed, ending)


def _leaves_cells(spec: ConvSpec) -> bool:
    """Whether some cells of the result may be in no phase that has taps."""
    return any(
        axis.kernel < axis.stride
        or math.gcd(axis.stride, axis.dilation) > 1
        or len(axis.kept) < axis.size
        for axis in spec.geometry._axes
    )


def _channels_last(spec: ConvSpec, array: NDArray) -> NDArray:
    return array if spec.channels_last else np.moveaxis(array, len(spec.batch), -1)


def _fold_margins(
    spec: ConvSpec, y: NDArray, w: NDArray, x: NDArray, part: Sequence[range], dtype: DType
) -> None:
    """Compute padded positions in boxes, and add each to the cell that it copies. x holds the
    cells in `part` of the spatial axes."""
    axes, wide, batch = spec.geometry._axes, accumulator(spec.dtype), len(spec.batch)
    short = tuple(map(margins.compact, axes))
    many_copies = any(axis.padded > 32 * len(axis.kept) for axis in axes)
    if many_copies and wide.kind in "fc":
        wide = np.promote_types(wide, np.float64)
    cells = machine.current.temporary_bytes // (spec.channels * wide.itemsize)
    longest = machine.current.temporary_bytes // margins.POSITION_BYTES
    # Each slab packs the weights again, which a large image repays by being computed in place.
    large = x.size > len(axes) * (_SLAB_CELLS + 2 * w.size)
    whole = tuple(map(len, part)) == spec.geometry.spatial_shape
    slabs: Iterable[Sequence[range]]
    if large and whole and short == axes and not many_copies:
        _spread_kept(spec, y, w, None, x, dtype)
        slabs = margins.slabs(axes)
    else:
        x[...] = 0
        runs = (margins.sources(*each, spec.mode, longest) for each in zip(axes, part))
        slabs = itertools.product(*runs)
    origin = [along.start for along in part]
    for slab in slabs:
        for ranges in boxes([*map(range, x.shape[:batch]), *slab], cells, longest):
            images, regions = slices(ranges[:batch]), ranges[batch:]
            box = empty(image_shape(spec, ranges, spec.channels), wide)
            spread(spec, short, y[images], w, None, box, regions, dtype)
            target = _channels_last(spec, x[images])
            margins.fold(target, _channels_last(spec, box), axes, regions, spec.mode, origin)


def _with_margins(spec: ConvSpec, y: NDArray, w: NDArray, x: NDArray, dtype: DType) -> None:
    """Cells that are too narrow to hold an unfinished sum are made in a wider type, in boxes."""
    wide, batch = accumulator(x.dtype), len(spec.batch)
    plane = list(map(range, spec.geometry.spatial_shape))
    if value_type(x.dtype).kind != "f" or wide == x.dtype:
        _fold_margins(spec, y, w, x, plane, dtype)
        return
    for box, place, sums in wide_boxes(spec, x, wide):
        _fold_margins(spec, y[slices(box[:batch])], w, sums, box[batch:], dtype)
        with np.errstate(over="ignore"):
            write_sums(x[place], sums)


def _collected(spec: ConvSpec, y: NDArray, w: NDArray, bias: NDArray | None, x: NDArray) -> bool:
    """Run a depthwise layer of stride 2 in one pass over x, and not one for each phase, if it is
    of the usual kind. Returns whether it was."""
    plan = spec.plans.get("collect")
    if plan is None:
        axes, planes = spec.geometry._axes, math.prod(x.shape[:-2])
        depthwise = spec.groups == spec.channels == spec.filters and not spec.channels_last
        small = axes[-1].stride == 2 and max(spec.geometry.kernel_size) <= _WIDEST_COLLECTED
        suits = depthwise and small and can_collect(axes, spec.dtype)
        plan = spec.plans.put("collect", suits and plan_collect(axes, spec.dtype, planes, True))
    if not (plan and y.dtype == x.dtype == spec.dtype):
        return False
    if not (y.flags.c_contiguous and x.flags.c_contiguous):
        return False
    if bias is not None:
        bias = operands.bias_matrix(bias.reshape(-1, 1), x.dtype, x.dtype)
    w = operands.weight_matrix(w, 0, x.dtype, x.dtype, x.dtype)
    plan.run(y, x, chosen_threads.get(), w, bias)
    return True


def conv_transpose(
    spec: ConvSpec,
    y: NDArray,
    w: NDArray,
    bias: NDArray | None,
    add: NDArray | None,
    packed: Cache | None,
    out: NDArray | None = None,
) -> NDArray:
    ends = spec.activation is not None or add is not None
    x = empty(spec.shape, spec.dtype) if out is None else out
    axes, batch = spec.geometry._axes, len(spec.batch)
    if not (x.size and w.size and all(_kept(spec))):
        end_bias(spec, x, bias, add)
        return x
    y = few_axes(y)
    w = w.reshape(spec.groups, -1, *w.shape[1:]).swapaxes(1, 2)
    w = flipped(w, len(axes)) if spec.flip else w
    dtype = arithmetic(spec, y, lambda: (w, bias), w.size // spec.channels, packed)
    if spec.mode != "constant" and any(max(axis.low, axis.high) > 0 for axis in axes):
        _with_margins(spec, y, w, x, dtype)
    elif ends and (spec.dtype.kind in "biu" or _leaves_cells(spec)):

        def add_up(box: Box, sums: NDArray) -> None:
            images = y[slices(box[:batch])]
            _spread_kept(spec.bare(), images, w, bias, sums, dtype, packed, part=box[batch:])

        end_apart(spec, x, add, add_up)
    elif ends or not _collected(spec, y, w, bias, x):
        _spread_kept(spec, y, w, bias, x, dtype, packed, fused(spec, dtype, add) if ends else None)
    return x
