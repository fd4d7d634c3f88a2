"""`pad` and `im2col`, which only move cells, with kernels/gather.cu."""

import math
from dataclasses import dataclass, replace
from typing import Any

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._backends.cuda import plan
from convkit._backends.cuda.device import empty, is_aligned, resident
from convkit._backends.cuda.launch import (
    WARP,
    Divisor,
    Launch,
    blocks_for,
    by_value,
    remembered,
)
from convkit._backends.specs import Im2colSpec, PadSpec

# A cell passes through registers, and its fills through a kernel's arguments, which hold 4 KiB.
# Longer cells, such as strings, move a slice at a time.
_WIDEST_SLICE = 32
_REGISTERS = 16  # that hold a batch of a thread's cells on their way
_BATCHES = 4  # over which a thread spreads its index arithmetic

_Moves = list[tuple[Launch, NDArray]]


@dataclass(frozen=True, eq=False)
class _Digit:
    """An axis of the result: its length, its step in positions of x, and its own in bytes."""

    count: int
    scale: int
    step: int


@dataclass(frozen=True, eq=False)
class _Source:
    """An axis of x, its step in bytes, and the axes of the result that move along it."""

    size: int
    step: int
    window: _Digit
    tap: _Digit
    pads: tuple[int, int] = (0, 0)
    fills: tuple[bytes, bytes] = (b"", b"")

    @property
    def is_plain(self) -> bool:
        """Whether the axis is copied as it is."""
        one_to_one = (self.window.count, self.window.scale, self.tap.count) == (self.size, 1, 1)
        return one_to_one and self.pads == (0, 0)

    def resized(self, size: int, factor: int = 1) -> "_Source":
        """A plain axis of `size` cells, which lie `factor` times as far apart as these."""
        return _plain(size, self.step * factor, self.window.step * factor)


def _plain(size: int, step: int, target_step: int) -> _Source:
    return _Source(size, step, _Digit(size, 1, target_step), _Digit(1, 0, 0))


def _simplified(axes: list[_Source]) -> list[_Source]:
    """The same copy on as few axes as possible."""
    result: list[_Source] = []
    for axis in axes:
        if axis.is_plain:
            if axis.size == 1:
                continue
            whole = axis.resized(1, axis.size)
            last = result[-1] if result else None
            if (
                last is not None
                and last.is_plain
                and (last.step, last.window.step) == (whole.step, whole.window.step)
            ):
                axis = axis.resized(result.pop().size * axis.size)
        result.append(axis)
    return result or [_plain(1, 0, 0)]


def _widened(axes: list[_Source], size: int, alignment: int) -> tuple[list[_Source], int]:
    """Take several cells for one, where they are adjacent on both sides. Returns how many."""
    for axis in axes:
        if axis.is_plain and axis.step == axis.window.step == size:
            others = [other for other in axes if other is not axis]
            width = math.gcd(_common_width(others, alignment), axis.size * size)
            if width > size and width % size == 0:
                wide = axis.resized(axis.size * size // width, width // size)
                return [wide if other is axis else other for other in axes], width // size
    return axes, 1


def _common_width(axes: list[_Source], alignment: int) -> int:
    """The widest word on whose multiples every cell of x and of the result starts."""
    source = (axis.step for axis in axes if axis.size > 1)
    target = (d.step for axis in axes for d in (axis.window, axis.tap) if d.count > 1)
    return math.gcd(alignment, *source, *target)


def _digits(axes: list[_Source]) -> list[_Digit]:
    """In the order in which they number the threads, which is that of the result's memory."""
    return sorted((d for axis in axes for d in (axis.window, axis.tap)), key=lambda d: d.step)


def _repeated(axes: list[_Source], walked: _Digit, most: int) -> tuple[list[_Source], _Source]:
    """Split off a plain axis of at most `most` cells, along which a thread repeats its walk."""
    for axis in axes:
        count = math.gcd(axis.size, most)
        if axis.is_plain and count > 1 and axis.window.step > walked.step:
            rest = axis.resized(axis.size // count, count)
            return [rest if other is axis else other for other in axes], axis.resized(count)
    return axes, _plain(1, 0, 0)


def _run(digit: _Digit, usual: int, batch: int) -> int:
    """A thread's share of a digit: all of it, or about `usual` values in whole batches."""
    chunks = max(round(digit.count / usual), 1)
    return min(ceil_div(digit.count, chunks * batch) * batch, digit.count)


def _walked(digits: list[_Digit], usual: int) -> _Digit:
    """The digit that a thread walks along: one that fills its run, and leaves warps whole rows."""
    smallest = min((digit.step for digit in digits if digit.count > 1), default=1)

    def merit(digit: _Digit) -> tuple[float, int]:
        chunks = ceil_div(digit.count, _run(digit, usual, 1))
        adjacent = chunks * digit.step / smallest
        filled = min(digit.count / (chunks * usual), 0.7)
        return round(filled * min(adjacent / WARP, 1), 1), digit.step

    return max(digits, key=merit)


def _gather(axes: list[_Source], size: int, mode: str, alignment: int) -> _Moves:
    """The launches that copy cells of `size` bytes, each with its fills."""
    return [
        _gather_slice(axes, start, min(size - start, _WIDEST_SLICE), mode, alignment)
        for start in range(0, size, _WIDEST_SLICE)
    ]


def _gather_slice(
    axes: list[_Source], start: int, size: int, mode: str, alignment: int
) -> tuple[Launch, NDArray]:
    """The launch that copies `size` bytes of each cell from `start` on, and its fills."""
    axes, factor = _widened(_simplified(axes), size, alignment)
    cell = size * factor
    word = math.gcd(_common_width(axes, alignment), cell)
    batch = max(_REGISTERS // (cell // word * ceil_div(word, 4)), 1)
    usual = batch * _BATCHES

    walked = _walked(_digits(axes), usual)
    run = _run(walked, usual, batch)
    chunks = ceil_div(walked.count, run)
    axes, repeated = _repeated(axes, walked, _BATCHES if run < usual - batch else 1)
    digits = _digits(axes)
    packed: dict[_Digit, Any] = {}
    threads = 1
    for digit in digits:
        if digit is walked:
            # Adjacent values meet the fewest borders, but a warp's stores must stay adjacent.
            spacing, jump = (run, 1) if threads >= WARP else (1, chunks)
        count = chunks if digit is walked else digit.count
        moves = (digit.scale, digit.step // word) if digit.count > 1 else (0, 0)
        packed[digit] = (Divisor(threads), Divisor(count), moves)
        threads *= count

    def source(number: int, axis: _Source) -> tuple[Any, ...]:
        both = (axis.tap, axis.window) if axis.tap is walked else (axis.window, axis.tap)
        extent = plan.extent(axis.size, *axis.pads, mode)
        return extent, axis.step // word, 2 * number, [packed[digit] for digit in both]

    ordered = sorted(enumerate(axes), key=lambda pair: walked in (pair[1].window, pair[1].tap))
    sources = [source(*pair) for pair in ordered]
    position_jump, target_jump = (jump * move for move in packed[walked][2])
    walk = (spacing, run, walked.count, Divisor(jump), Divisor(position_jump), target_jump)
    leaps = (repeated.size, repeated.step // word, repeated.window.step // word)

    positions = (
        a.window.count * a.window.scale + a.tap.count * a.tap.scale + abs(a.pads[0]) for a in axes
    )
    reach = max(
        (start + sum(a.size * abs(a.step) for a in axes)) // word,
        (start + max(digit.count * digit.step for digit in digits)) // word,
        *positions,
    )
    launch = Launch(
        "gather",
        (threads, plan.mode_number(mode), start // word, sources, walk, leaps),
        blocks=blocks_for(threads),
        reach=reach,
        RANK=len(axes),
        BATCH=batch,
        WORD_BYTES=word,
        WORDS=cell // word,
        FOLDS=mode != "constant",
    )
    slices = (fill[start : start + size] or bytes(size) for axis in axes for fill in axis.fills)
    return launch, by_value(b"".join(part * factor for part in slices))


def _byte_steps(shape: Shape, size: int) -> list[int]:
    return [step * size for step in plan.dense_steps(shape)]


def _plain_axes(shape: Shape, strides: Shape, size: int) -> list[_Source]:
    return list(map(_plain, shape, strides, _byte_steps(shape, size)))


@remembered
def _copy_plan(shape: Shape, size: int, strides: Shape, alignment: int) -> _Moves:
    return _gather(_plain_axes(shape, strides, size), size, "constant", alignment)


@remembered
def _pad_plan(spec: PadSpec, strides: Shape, alignment: int) -> _Moves:
    size = spec.dtype.itemsize
    axes = [
        replace(
            axis,
            size=axis.size - sum(pads),
            pads=pads,
            fills=(fills[0].tobytes(), fills[1].tobytes()),
        )
        for axis, pads, fills in zip(_plain_axes(spec.shape, strides, size), spec.pads, spec.fills)
    ]
    return _gather(axes, size, spec.mode, alignment)


@remembered
def _im2col_plan(spec: Im2colSpec, strides: Shape, alignment: int) -> _Moves:
    size, batch, ndim = spec.dtype.itemsize, len(spec.batch), spec.geometry.ndim
    steps = _byte_steps(spec.shape, size)
    (channel,), taps, windows = column_parts(tuple(steps[batch:]), spec.order, ndim)
    spatial = strides[batch:-1] if spec.channels_last else strides[batch + 1 :]
    fill = spec.fill.tobytes()
    axes = list(map(_plain, spec.batch, strides, steps))
    axes.append(_plain(spec.channels, strides[-1 if spec.channels_last else batch], channel))
    for a, step, window, tap in zip(map(plan.tamed, spec.geometry._axes), spatial, windows, taps):
        digits = _Digit(a.windows, a.stride, window), _Digit(a.kernel, a.dilation, tap)
        if a.kernel > 1 and tap == step * a.dilation and not (a.low or a.high or a.overhang):
            # Taps that are adjacent on both sides can move as wide words.
            axes += _plain(a.windows, step * a.stride, window), _plain(a.kernel, tap, tap)
        else:
            axes.append(_Source(a.size, step, *digits, (a.low, a.high), (fill, fill)))
    return _gather(axes, size, spec.mode, alignment)


def column_parts(values: Shape, order: str, ndim: int) -> tuple[Shape, Shape, Shape]:
    """Of a value for each axis of one item's columns: the channel's, the taps' and the windows'."""
    parts = {}
    for letter in order:
        length = 1 if letter == "C" else ndim
        parts[letter], values = values[:length], values[length:]
    return parts["C"], parts["F"], parts["O"]


def _move(x: Array, result: Array, planner: Any, *arguments: Any) -> Array:
    if result.nbytes:
        alignment = math.gcd(plan.VECTOR_BYTES, x.data.ptr, result.data.ptr)
        for launch, fills in planner(*arguments, x.strides, alignment):
            launch(x, result, fills)
    return result


def aligned(array: Array) -> Array:
    """`array` on the device, copied if a GPU could not load its cells where they are."""
    array = resident(array)
    if is_aligned(array):
        return array
    return _move(array, empty(array.shape, array.dtype), _copy_plan, array.shape, array.itemsize)


def pad(spec: PadSpec, x: Array, out: Array = None) -> Array:
    return _move(x, empty(spec.shape, spec.dtype, out), _pad_plan, spec)


def im2col(spec: Im2colSpec, x: Array, out: Array = None) -> Array:
    return _move(x, empty(spec.shape, spec.dtype, out), _im2col_plan, spec)
