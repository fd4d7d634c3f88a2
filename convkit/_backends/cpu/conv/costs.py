"""Rough cycle counts, and the search for the box that they favour.

They need only rank plans. Their small factors count the instructions of the kernels.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv.layout import Staged
from convkit._backends.cpu.conv.problem import Problem
from convkit._backends.cpu.machine import (
    CACHE_LINE,
    FIRST_FETCH,
    L1_SPILL,
    L2_READ,
    L2_SPILL,
    L3_READ,
)


def _move(extents: list[tuple[int, int]], inner: int, size: int, lanes: int) -> float:
    """Cycles to copy between scratch and an array, given (count, step in the array) for each
    axis. Scratch is adjacent along `extents[inner]`, and the array's cells take `size` bytes."""
    count, step = extents[inner]
    cells, run, across = 1, size, 1
    for other, other_step in sorted(extents, key=lambda extent: abs(extent[1])):
        cells *= other
        if other > 1 and abs(other_step) <= max(run, CACHE_LINE):
            run += (other - 1) * abs(other_step)
            across = other if other_step == size else across
    steps = [other_step for _, other_step in extents]
    if step in (size, 2 * size) and count > 1:
        work = (3 + 1.2 * ceil_div(count, lanes) * step / size) / count
    elif 1 < min(count, across) <= 4 and size * min(count, across) in steps:  # colours
        work = 4 / lanes
    elif min(count, across) > 2:
        work = 3.5 / lanes * round_up(count, lanes) / count * round_up(across, lanes) / across
    else:
        work = 1.2 + 3 / max(count, across)
    dense = math.prod(n for n, s in extents if abs(s) < run)
    return cells * (work + (2.5 * run / CACHE_LINE + 12) / dense)


def staging(problem: Problem, cells: Sequence[Staged], inner: int, lanes: int) -> float:
    extents = [(c.length, c.gather * axis.x_step) for c, axis in zip(cells, problem.axes)]
    each = _move(extents, inner, problem.x_dtype.itemsize, lanes)
    return math.prod(c.segments for c in cells) * (each + 300)


def storing(problem: Problem, box: Sequence[int], filters: int, inner: int, lanes: int) -> float:
    """`inner` is -1 where scratch is adjacent along the filters."""
    extents = [(length, axis.y_step) for length, axis in zip(box, problem.axes)]
    bank, size = min(filters, problem.bank), problem.y_dtype.itemsize
    extents.append((ceil_div(bank, problem.run), problem.filter_step))
    if problem.run > 1:
        extents.append((problem.run, size))
    return filters / bank * (_move(extents, inner, size, lanes) + 100)


def _ranges(extents: list[tuple[int, int]]) -> float:
    """How many separate ranges of memory a box is."""
    count, run = 1, 0
    for step, cells in sorted((abs(step), cells) for cells, step in extents if cells > 1):
        if step <= run + 2 * CACHE_LINE:
            run += (cells - 1) * step
        else:
            count *= cells
    return count


def waiting(problem: Problem, box: Sequence[int]) -> float:
    """Cycles until each range of x and y flows, if there is little arithmetic to hide them."""
    if problem.filters > 4 and problem.terms > 32:
        return 0
    pairs = list(zip(box, problem.axes))
    x = [((n - 1) * axis.stride + axis.taps, axis.x_step) for n, axis in pairs]
    y = [(n, axis.y_step) for n, axis in pairs]
    y.append((problem.bank // problem.run, problem.filter_step))
    return FIRST_FETCH * (_ranges(x) + _ranges(y))


def spilling(held: float, traffic: float) -> float:
    """Extra cycles for `traffic` bytes, when a task works on `held` bytes at a time."""
    beyond_l1 = min(1.0, max(0.0, held / machine.current.l1 - 0.75))
    beyond_l2 = min(1.0, max(0.0, held / machine.current.l2 - 0.5))
    return traffic * (beyond_l1 / L1_SPILL + beyond_l2 / L2_SPILL + held / machine.current.l3 / 4)


def streaming(whole: float) -> float:
    """Cycles for each byte of an array of `whole` bytes that every task reads through."""
    if whole < machine.current.l2 / 2:
        return 1 / L2_READ
    return 1 / L3_READ + min(1.0, whole / machine.current.l3) / 6


class Choice(NamedTuple):
    cycles: float  # until the last thread finishes
    box: Shape


def search(
    sizes: Shape,
    start: Shape,
    units: Shape,
    task: Callable[[Shape], tuple[float, float]],
    threads: int,
    most_bytes: int,
    repeats: int,
) -> Choice:
    """Cut `sizes` into boxes of whole `units`, from `start` on, by the cheapest halvings.

    `task` gives the cycles and the scratch bytes of one box. The whole is done `repeats` times.
    """

    def judged(box: Shape) -> tuple[float, bool, Shape]:
        cycles, held = task(box)
        tasks = repeats * math.prod(map(ceil_div, sizes, box))
        work = (
            cycles * repeats * math.prod(sizes) / math.prod(box)
            + machine.current.box_cycles * tasks
        )
        if threads > 1:
            # The tail allows for threads that start late or run slow.
            work = work / tasks * ceil_div(tasks, threads) + 0.08 * cycles
        return work, held <= most_bytes, box

    cycles, fits, box = judged(start)
    best = Choice(cycles if fits else math.inf, box)
    least = machine.current.search_cycles / threads
    while best.cycles > least and cycles < 1.03 * best.cycles:
        halved = [
            judged((*box[:a], round_up(ceil_div(length, 2), unit), *box[a + 1 :]))
            for a, (length, unit) in enumerate(zip(box, units))
            if length > unit
        ]
        if not halved:
            break
        cycles, fits, box = min(halved)
        if fits and cycles < best.cycles:
            best = Choice(cycles, box)
    return best if best.cycles < math.inf else Choice(math.inf, box)
