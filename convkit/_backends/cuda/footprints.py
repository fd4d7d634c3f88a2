"""Windows of any shape, and quantiles: x is padded once, and then read in runs of taps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda import plan
from convkit._backends.cuda.device import dense, empty, resident
from convkit._backends.cuda.launch import WARP, Divisor, Launch, blocks_for
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import Kind, Reduction
from convkit._backends.specs import WindowSpec
from convkit.geometry._axis import Axis

_BYTE = np.dtype(np.uint8)
_MOST_AXES = 10  # as in kernels/extend.cu and kernels/runs.cuh
_EXTENDED_RUN = 8  # cells that a thread pads


class _Extended(NamedTuple):
    """An axis of the padded array, which leaves out the cells between windows that lie apart."""

    axis: Axis
    mode: str

    @property
    def is_apart(self) -> bool:
        return self.axis.windows * self.axis.kernel < self.axis.reach

    @property
    def stride(self) -> int:
        return self.axis.kernel if self.is_apart else self.axis.stride

    @property
    def dilation(self) -> int:
        return 1 if self.is_apart else self.axis.dilation

    def length(self, multiple: int) -> int:
        """With room for a `multiple` of windows."""
        windows = ceil_div(self.axis.windows, multiple) * multiple
        return (windows - 1) * self.stride + (self.axis.kernel - 1) * self.dilation + 1


def _extend(how: Reduction, x: View, axes: list[_Extended], shape: Shape) -> Launch:
    # A thread's cells are a fraction of the axis apart, so any long one keeps a warp's adjacent.
    walked = max(range(len(shape)), key=lambda n: (shape[n], -n))
    counts = [ceil_div(n, _EXTENDED_RUN) if a == walked else n for a, n in enumerate(shape)]
    kept = [
        n for n in range(len(shape))[::-1] if n == walked or axes[n].axis[:6] != (1, 1, 1, 1, 0, 0)
    ]
    packed = []
    for n in kept + [walked] * (_MOST_AXES - len(kept)):
        a, target_step = axes[n].axis, plan.dense_steps(shape)[n]
        period, stride = (a.kernel, a.stride) if axes[n].is_apart else (1, 1)
        packed.append(
            (
                plan.extent(a.size, a.low, a.high, axes[n].mode),
                (Divisor(counts[n]), Divisor(period), plan.mode_number(axes[n].mode)),
                (stride, a.dilation, x.steps[n], target_step),
            )
        )
    threads = math.prod(counts)
    return Launch(
        "extend",
        (threads, x.origin, len(kept), kept.index(walked), shape[walked], packed),
        blocks=blocks_for(threads),
        reach=max(x.reach, math.prod(shape), plan.window_reach(tuple(a.axis for a in axes))),
        **how.unfinished().constants(x.dtype),
    )


def _run_axis(how: Reduction, axes: list[_Extended]) -> tuple[int, int]:
    """The axis of the runs, and how many windows a thread takes along it."""
    shared = [
        n
        for n, a in enumerate(axes)
        if a.stride == a.dilation
        and a.axis.kernel > 1
        and 2 * a.axis.windows >= how.windows
        and math.prod(later.axis.windows for later in axes[n + 1 :]) >= WARP // 4
    ]
    if how.kind is Kind.QUANTILE:
        shared = []
    longest = max(shared or range(len(axes)), key=lambda n: (axes[n].axis.kernel, n))
    return longest, how.windows if shared else 1


def _runs(chosen: NDArray, axis: int) -> tuple[NDArray, NDArray]:
    """The first tap of each run of `chosen` along an axis, and its length. None is a long sum."""
    lines = np.moveaxis(chosen, axis, -1)
    edges = np.diff(lines.astype(np.int8), prepend=0, append=0)
    firsts, stops = np.argwhere(edges > 0), np.nonzero(edges < 0)[-1]
    parts = ceil_div(stops - firsts[:, -1], plan.SHORT_SUM)
    firsts, stops = np.repeat(firsts, parts, 0), np.repeat(stops, parts)
    firsts[:, -1] += (
        np.arange(len(stops)) - np.repeat(parts.cumsum() - parts, parts)
    ) * plan.SHORT_SUM
    lengths = np.minimum(stops - firsts[:, -1], plan.SHORT_SUM)
    return np.insert(firsts[:, :-1], axis, firsts[:, -1], 1), lengths


@dataclass(frozen=True)
class Runs:
    extend: Launch
    main: Launch
    how: NDArray
    scratch: Shape  # the bytes of the padded array
    table: NDArray
    weight: DType

    def __call__(self, x: Array, y: Array, weights: Array = None) -> None:
        padded = empty(self.scratch, _BYTE)
        self.extend(x, padded, self.how)
        weights = None if weights is None else dense(weights, self.weight)
        self.main(padded, y, self.how, resident(self.table), weights)


def runs(
    spec: WindowSpec,
    how: Reduction,
    x: View,
    modes: Sequence[str],
    chosen: NDArray | None,
    weights: View | None = None,
) -> Runs:
    """For a result with cells. `chosen` marks the taps that count, unless all do."""
    axes = list(map(_Extended, plan.image_axes(spec), plan.on_image_axes(spec, modes, "constant")))
    along, windows = _run_axis(how, axes)
    shape = tuple(a.length(windows if n == along else 1) for n, a in enumerate(axes))
    steps, result = plan.dense_steps(shape), tuple(a.axis.windows for a in axes)
    tap_steps = [a.dilation * step for a, step in zip(axes, steps)]
    target_steps = plan.dense_steps(result)
    weight_steps = plan.on_image_axes(spec, weights.steps, 0) if weights else [0] * len(axes)

    kernel = tuple(a.axis.kernel for a in axes)
    firsts, lengths = _runs(
        np.ones(kernel, bool) if chosen is None else chosen.reshape(kernel), along
    )
    digits = []
    for n, a in list(enumerate(axes))[::-1]:
        each = windows if n == along else 1
        if (count := ceil_div(result[n], each)) > 1:
            moves = (a.stride * steps[n], target_steps[n], n == along)
            digits.append((Divisor(count), [each * move for move in moves]))
    threads = math.prod(count.value for count, _ in digits)
    weight = weights.dtype if weights else how.cell
    main = Launch(
        "quantile" if how.kind is Kind.QUANTILE else "footprint",
        (
            (threads, len(digits), digits, [(Divisor(1), 0, 0, 0)] * (_MOST_AXES - len(digits))),
            (len(lengths), plan.SHORT_SUM),
            (result[along], tap_steps[along], target_steps[along], weight_steps[along]),
        ),
        blocks=blocks_for(threads),
        reach=max(math.prod(shape), math.prod(result), math.prod(kernel)),
        RESULTS=windows,
        LONG=how.is_long(int(lengths.sum())),
        WEIGHTS=weights is not None,
        Weight=weight,
        **how.constants(None),
    )
    origin = weights.origin if weights else 0
    table = np.stack([firsts @ tap_steps, lengths, origin + firsts @ weight_steps], 1)
    scale = how.scale(max(how.taps, 1))
    return Runs(
        _extend(how, plan.stored_order(x, spec.channels_last), axes, shape),
        main,
        how.packed(scale, scale),
        (math.prod(shape) * how.state_bytes,),
        table.astype(main.unsigned),
        weight,
    )
