"""Windows of any shape, and quantiles: x is padded once, and then read in runs of taps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda import plan
from convkit._backends.cuda.device import dense, kept, resident, scratch
from convkit._backends.cuda.launch import WARP, Divisor, Launch, blocks_for
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import Kind, Reduction
from convkit._backends.specs import WindowSpec
from convkit._ext.core.cache import Cache
from convkit.geometry._axis import Axis

_BYTE = np.dtype(np.uint8)
_MOST_AXES = 10  # as in kernels/extend.cu and kernels/runs.cuh
_NETWORK_REGISTERS = 96  # that the cells of a window may fill, to be sorted there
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
    used = [n for n in range(len(shape))[::-1] if n == walked or axes[n].axis != plan.idle_axis(1)]
    packed = []
    for n in used + [walked] * (_MOST_AXES - len(used)):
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
        (threads, x.origin, len(used), used.index(walked), shape[walked], packed),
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


def _runs(chosen: NDArray, axis: int, longest: int) -> tuple[NDArray, NDArray]:
    """The first tap of each run of `chosen` along an axis, and its length."""
    lines = np.moveaxis(chosen, axis, -1)
    edges = np.diff(lines.astype(np.int8), prepend=0, append=0)
    firsts, stops = np.argwhere(edges > 0), np.nonzero(edges < 0)[-1]
    parts = ceil_div(stops - firsts[:, -1], longest)
    firsts, stops = np.repeat(firsts, parts, 0), np.repeat(stops, parts)
    firsts[:, -1] += (np.arange(len(stops)) - np.repeat(parts.cumsum() - parts, parts)) * longest
    lengths = np.minimum(stops - firsts[:, -1], longest)
    return np.insert(firsts[:, :-1], axis, firsts[:, -1], 1), lengths


def _suits_network(how: Reduction, results: int) -> bool:
    """Each size and rank has a kernel of its own, which a small call would not repay."""
    fits = how.taps * ceil_div(how.state_bytes, 4) <= _NETWORK_REGISTERS
    return fits and not how.tally and results >= plan.FEW_RESULTS


@dataclass(frozen=True)
class Runs:
    extend: Launch
    main: Launch
    how: NDArray
    size: Shape  # the bytes of the padded array
    table: NDArray
    weight: DType
    tables: Cache = field(default_factory=lambda: Cache(1))  # its copy on each device

    def __call__(self, x: Array, y: Array, weights: Array = None) -> None:
        padded = scratch(self.size, _BYTE)
        self.extend(x, padded, self.how)
        weights = None if weights is None else dense(weights, self.weight)
        self.main(padded, y, self.how, kept(self.tables, None, resident, self.table), weights)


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
    chosen = np.ones(kernel, bool) if chosen is None else chosen.reshape(kernel)
    weight = weights.dtype if weights else how.cell
    constants: dict[str, Any] = {}
    if how.kind is not Kind.QUANTILE:
        name = "footprint"
        constants |= {"RESULTS": windows, "LONG": how.is_long(int(chosen.sum()))}
        constants |= {"WEIGHTS": weights is not None, "Weight": weight}
    elif _suits_network(how, math.prod(result)):
        name = "small_quantile"
        constants |= {"TAPS": how.taps, "WANTED": min(int(how.parameter * how.taps), how.taps - 1)}
    else:
        name = "quantile"
    firsts, lengths = _runs(chosen, along, 1 if name == "small_quantile" else plan.SHORT_SUM)
    digits = []
    for n, a in list(enumerate(axes))[::-1]:
        each = windows if n == along else 1
        if (count := ceil_div(result[n], each)) > 1:
            moves = (a.stride * steps[n], target_steps[n], n == along)
            digits.append((Divisor(count), [each * move for move in moves]))
    threads = math.prod(count.value for count, _ in digits)
    main = Launch(
        name,
        (
            (threads, len(digits), digits, [(Divisor(1), 0, 0, 0)] * (_MOST_AXES - len(digits))),
            (len(lengths), plan.SHORT_SUM),
            (result[along], tap_steps[along], target_steps[along], weight_steps[along]),
        ),
        blocks=blocks_for(threads),
        reach=max(math.prod(shape), math.prod(result), math.prod(kernel)),
        **constants,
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
