"""Rough cycle counts, and the search for the box that they favour.

The figures are those of a core with two multiply-add units. They need only rank plans.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._backends.cpu.conv.layout import CACHE_LINE, Cut
from convkit._backends.cpu.conv.problem import Problem
from convkit._backends.cpu.machine import Machine

FMA = 0.5
FMA_LATENCY = 4
TASK = 1500
CALL = 25  # of a kernel, or of a register tile within one
PACK = 0.6  # for each weight that is transposed
NOT_WORTH_A_SEARCH = 50_000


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


def staging(problem: Problem, cuts: Sequence[Cut], inner: int, lanes: int) -> float:
    extents = [(c.length, c.gather * line.x_step) for c, line in zip(cuts, problem.lines)]
    each = _move(extents, inner, problem.x_dtype.itemsize, lanes)
    return math.prod(c.segments for c in cuts) * (each + 300)


def storing(problem: Problem, blocks: Sequence[int], filters: int, inner: int, lanes: int) -> float:
    """`inner` is -1 where scratch is adjacent along the filters."""
    extents = [(block, line.y_step) for block, line in zip(blocks, problem.lines)]
    run = min(filters, problem.run)
    extents.append((run, problem.filter_step))
    return filters / run * (_move(extents, inner, problem.y_dtype.itemsize, lanes) + 100)


def _stretches(extents: list[tuple[int, int]]) -> float:
    """How many separate stretches of memory a box is."""
    count, run = 1, 0
    for step, cells in sorted((abs(step), cells) for cells, step in extents if cells > 1):
        if step <= run + 2 * CACHE_LINE:
            run += (cells - 1) * step
        else:
            count *= cells
    return count


def waiting(problem: Problem, blocks: Sequence[int]) -> float:
    """Cycles until each stretch of x and y flows, if there is little arithmetic to hide them."""
    if problem.filters > 4 and problem.terms > 32:
        return 0
    pairs = list(zip(blocks, problem.lines))
    x = [((n - 1) * line.stride + line.taps, line.x_step) for n, line in pairs]
    y = [(n, line.y_step) for n, line in pairs] + [(problem.run, problem.filter_step)]
    return 200 * (_stretches(x) + _stretches(y))


def spilling(machine: Machine, held: float, traffic: float) -> float:
    """Extra cycles for `traffic` bytes, when a task works on `held` bytes at a time."""
    beyond_l1 = min(1.0, max(0.0, held / machine.l1 - 0.75))
    beyond_l2 = min(1.0, max(0.0, held / machine.l2 - 0.5))
    return traffic * (beyond_l1 / 96 + beyond_l2 / 24 + held / machine.l3 / 4)


def streaming(machine: Machine, whole: float) -> float:
    """Cycles for each byte of an array of `whole` bytes that every task reads through."""
    if whole < machine.l2 / 2:
        return 1 / 64
    return 1 / 20 + min(1.0, whole / machine.l3) / 6


class Choice(NamedTuple):
    cycles: float  # until the last thread finishes
    blocks: Shape


def search(
    sizes: Shape,
    start: Shape,
    units: Shape,
    task: Callable[[Shape], tuple[float, float]],
    threads: int,
    most_bytes: int,
    repeats: int,
) -> Choice:
    """Cut `sizes` into blocks of whole `units`, from `start` on, by halving whichever costs least.

    `task` gives the cycles and the scratch bytes of one block. The whole is done `repeats` times.
    """

    def judged(blocks: Shape) -> tuple[float, bool, Shape]:
        cycles, held = task(blocks)
        tasks = repeats * math.prod(map(ceil_div, sizes, blocks))
        work = cycles * repeats * math.prod(sizes) / math.prod(blocks) + TASK * tasks
        if threads > 1:
            # The tail allows for threads that start late or run slow.
            work = work / tasks * ceil_div(tasks, threads) + 0.08 * cycles
        return work, held <= most_bytes, blocks

    cycles, fits, blocks = judged(start)
    best = Choice(cycles if fits else math.inf, blocks)
    while best.cycles > NOT_WORTH_A_SEARCH and cycles < 1.03 * best.cycles:
        halved = [
            judged((*blocks[:a], round_up(ceil_div(block, 2), unit), *blocks[a + 1 :]))
            for a, (block, unit) in enumerate(zip(blocks, units))
            if block > unit
        ]
        if not halved:
            break
        cycles, fits, blocks = min(halved)
        if fits and cycles < best.cycles:
            best = Choice(cycles, blocks)
    return best if best.cycles < math.inf else Choice(math.inf, blocks)
