"""Pools of small boxes on large arrays, with kernels/small_pool.cu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convkit._args.basic import Array, ceil_div
from convkit._args.dtypes import DType, NDArray, extreme_of_none
from convkit._backends.cuda import images, plan
from convkit._backends.cuda.launch import Launch, blocks_for, scalar
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import EXTREMES, Kind, Reduction
from convkit._backends.specs import PoolSpec
from convkit.geometry._axis import Axis

_MOST_AXES, _MOST_SIDE, _MOST_TAPS = 3, 7, 27
_MOST_LANES = 8
# A thread's block grows until its results, or the cells under them, fill this many registers.
_RESULT_REGISTERS, _CELL_REGISTERS = 16, 64
_ADJACENT = 7  # results that adjacent threads write side by side, before a block may part them


@dataclass(frozen=True)
class SmallPool:
    launch: Launch
    how: NDArray
    neutral: NDArray

    def __call__(self, x: Array, y: Array) -> None:
        self.launch(x, y, self.how, self.neutral)


def _neutral(spec: PoolSpec, how: Reduction, x: DType) -> NDArray | None:
    """The cell of type `x` that stands for padding, if there is one."""
    if not spec.modes:
        empty = extreme_of_none(x, how.kind is Kind.SMALLEST) if how.kind in EXTREMES else 0
        return np.array(empty, x)
    if "constant" not in spec.modes:
        return np.zeros((), x)
    with np.errstate(all="ignore"):
        cell = (how.fill if x.kind == "c" else how.fill.real).astype(x)
    return cell if cell.item() == how.fill.item() else None


def suits(spec: PoolSpec, how: Reduction, x: DType) -> bool:
    axes = [plan.tamed(axis) for axis in spec.geometry._axes]
    if not spec.plain:
        box = spec.footprint is None and spec.heights is None and not spec.skip_nan
        if not (box and spec.modes) or any(a.overhang for a in axes):
            return False
    return (
        how.kind in (*EXTREMES, Kind.MEAN)
        and _neutral(spec, how, x) is not None
        and len(axes) <= _MOST_AXES
        and math.prod(a.kernel for a in axes) <= _MOST_TAPS
        and all(max(a.kernel, a.stride) <= _MOST_SIDE and a.dilation == 1 for a in axes)
        and all(min(a.low, a.high) >= 0 and a.size for a in axes)
    )


def _lanes(view: View, alignment: int) -> int:
    """The cells in the longest aligned vectors that tile every row."""
    if view.steps[-1] != 1:
        return 1
    steps = (step for n, step in zip(view.shape[:-1], view.steps) if n > 1)
    return math.gcd(alignment // view.dtype.itemsize or 1, _MOST_LANES, view.shape[-1], *steps)


def _block(axes: Sequence[Axis], lanes: int, words: int) -> list[int]:
    """A thread's results on each axis. A state takes `words` registers."""
    block = [1] * (len(axes) - 1) + [lanes // math.gcd(lanes, axes[-1].stride)]

    def fits() -> bool:
        cells = math.prod(a._replace(windows=n).reach for a, n in zip(axes, block))
        return math.prod(block) * words <= _RESULT_REGISTERS and cells * words <= _CELL_REGISTERS

    adjacent = [math.prod(a.windows for a in axes[n + 1 :]) for n in range(len(axes) - 1)]
    growing = [n for n, count in enumerate(adjacent) if count >= _ADJACENT][::-1]
    while growing:
        n = growing.pop(0)
        block[n] *= 2
        if fits() and block[n] <= min(axes[n].windows, _MOST_LANES):
            growing.append(n)
        else:
            block[n] //= 2
    return block


def _digits(numbers: Sequence[int]) -> int:
    return sum(n << 4 * place for place, n in enumerate(numbers[::-1]))


def small_pool(spec: PoolSpec, how: Reduction, x: View, alignment: int) -> SmallPool:
    """Both arrays start on a multiple of `alignment` bytes, which divides `plan.VECTOR_BYTES`."""
    y = images.result_view(spec, spec.dtype, spec.channels, spec.geometry.output_shape)
    axes = [plan.tamed(axis) for axis in spec.geometry._axes]
    if spec.channels_last and spec.channels > 1:
        axes = plan.image_axes(spec)[1:]
        x, y = (plan.stored_order(v, True) for v in (x, y))
        x, y = (v.replaced(0, (1, v.shape[0]), (0, 1)) for v in (x, y))
    how = how._replace(tally=False)  # the kernel works out each window's count
    words = ceil_div(how.state_bytes, 4)
    row, folds = axes[-1], any(mode != "constant" for mode in spec.modes or ())
    # Under wider windows, a squarer block has fewer cells for each result.
    lanes = math.gcd(_lanes(x, alignment), _MOST_LANES // max(words, 1 + (row.kernel > 3)))
    if folds and (row.stride, row.windows) != (1, row.size):
        lanes = 1
    block = _block(axes, lanes, words)
    blocks = tuple(ceil_div(a.windows, n) for a, n in zip(axes, block))
    total = math.prod((*y.shape[:2], *blocks))
    sides = []
    for a, mode in zip(axes, (*(spec.modes or ()), *["constant"] * len(axes))):
        counted = (-a.low, a.size + a.high) if spec.modes or spec.count_include_pad else (0, a.size)
        extent = plan.extent(a.size, a.low, a.high, mode)
        sides.append((extent, plan.mode_number(mode), a.windows, counted))
    launch = Launch(
        "small_pool",
        (plan.lattice(y.shape[1], blocks, False), total, plan.steps(x), plan.steps(y), sides),
        blocks=blocks_for(total),
        reach=max(x.reach, y.reach, plan.window_reach(tuple(axes)) + _MOST_LANES * _MOST_SIDE),
        RANK=len(axes),
        SIZES=_digits([a.kernel for a in axes]),
        STRIDES=_digits([a.stride for a in axes]),
        BLOCK=_digits(block),
        LOAD=lanes,
        STORE=math.gcd(_lanes(y, alignment), block[-1]),
        LEAD=row.low if folds and lanes > 1 else row.low % lanes,
        FOLDS=folds,
        ADJACENT=x.steps[-1] == 1,
        **how.constants(x.dtype),
    )
    scale = how.scale(how.taps)
    return SmallPool(
        launch, how.packed(scale, scale), scalar(_neutral(spec, how, x.dtype), x.dtype)
    )
