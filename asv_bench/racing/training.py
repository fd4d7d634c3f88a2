"""Whole training steps beside the frameworks' own layers, and what else training asks for."""

import copy
import dataclasses
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

import convkit as ck
from benchmarks.step_rows import CHANNELS_LAST, COMPILED, PLAIN, POINTWISE, UNET, StepRow
from racing import contest, probes, timing
from racing.report import Table, ms, verdict

MEAN, WORST = 2.0, 1.0
# One ReLU or maximum that rounding tips the other way moves a gradient by up to about 1e-2.
GRADIENT_TOLERANCE = 5e-2


def _race(row, settings):
    """Seconds for our step, the name of the framework's fastest, and its seconds."""
    steps = {side: row.step(side) for side in ("convkit", *row.peers)}
    loss, *gradients = steps["convkit"].gradients()
    for side in row.peers:
        their_loss, *theirs = steps[side].gradients()
        contest.check(loss.reshape(1), their_loss, f"{row.name}: the loss of {side}")
        for index, pair in enumerate(zip(gradients, theirs, strict=True)):
            who = f"{row.name}: gradient {index} of {side}"
            contest.check(*pair, who, tolerance=GRADIENT_TOLERANCE)
    calls = {side: step.run for side, step in steps.items()}
    seconds = timing.interleave(calls, 3 * settings.seconds)
    peer = min(row.peers, key=seconds.get)
    return seconds["convkit"], peer, seconds[peer]


def _steps(rows, settings):
    """The table of steps, and that of their means."""
    columns = ["row", "convkit", "peer", "its time", "ratio"]
    table = Table("Training steps, in ms. The ratio is the peer's time over convkit's.", columns)
    ratios = {}
    for row in rows:
        ours, peer, theirs = _race(row, settings)
        ratios[row.name] = theirs / ours
        table.add(row.name, ms(ours), peer, ms(theirs), f"{theirs / ours:.2f}")
    columns = ["steps", "rows", "geo. mean", "target", "worst", "target", "result", "worst row"]
    means = Table("The steps' target", columns)
    for name, group in ("plain", PLAIN), ("channels_last", CHANNELS_LAST), ("compiled", COMPILED):
        if found := {row.name: ratios[row.name] for row in group if row.name in ratios}:
            mean, worst = statistics.geometric_mean(found.values()), min(found, key=found.get)
            cells = (f"{value:.2f}" for value in (mean, MEAN, found[worst], WORST))
            met = mean >= MEAN and found[worst] >= WORST
            means.add(name, str(len(found)), *cells, verdict(met), worst)
    return [table, means]


def _memory(shape, settings):
    record = json.dumps(dataclasses.asdict(dataclasses.replace(UNET, x=shape)))
    sides = ("convkit", "torch")
    ours, theirs = (probes.run("step", settings.threads, side, record) / 2**20 for side in sides)
    return "MiB", ours, "torch", theirs


def _bfloat16(shape, settings):
    import torch

    torch.manual_seed(0)
    layer = torch.nn.Conv2d(shape[1], shape[1], 3, padding=1, dtype=torch.bfloat16)
    converted, x = ck.nn.convert(copy.deepcopy(layer)), torch.randn(shape, dtype=torch.bfloat16)
    calls = {"convkit": lambda: converted(x), "torch": lambda: layer(x)}
    with torch.no_grad():
        results = (call().float().numpy() for call in calls.values())
        contest.check(*results, "bfloat16: torch", tolerance=torch.finfo(torch.bfloat16).eps)
        ours, theirs = timing.interleave(calls, settings.seconds).values()
    return "ms", ours * 1e3, "torch", theirs * 1e3


def _tracked(shape, settings):
    import torch

    x, w = torch.randn(shape), torch.randn(shape[1], shape[1], 3, 3)
    leaf = w.clone().requires_grad_()
    calls = {0: lambda: ck.conv(x, leaf, padding=1), 1: lambda: ck.conv(x, w, padding=1)}
    contest.check(*(call().detach().numpy() for call in calls.values()), "the untracked call")
    tracked, untracked = timing.interleave(calls, settings.seconds).values()
    return "µs", tracked * 1e6, "untracked", untracked * 1e6


@dataclass(frozen=True)
class Cost:
    """`measure(x, settings)` gives a unit, our cost, what it stands beside, and that one's."""

    name: str
    measure: Callable
    x: tuple
    most: float

    shrunken = StepRow.shrunken


COSTS = (
    *([Cost("unet-memory", _memory, UNET.x, 1.25)] if sys.platform == "linux" else []),
    Cost("bfloat16-forward", _bfloat16, (8, 64, 56, 56), 1.25),
    Cost("tiny-tracked", _tracked, (1, 2, 8, 8), 2),
)


def _costs(costs, settings):
    columns = ["row", "unit", "convkit", "stands beside", "its cost", "ratio", "at most", "result"]
    table = Table("Costs in training. The ratio is convkit's cost over the other.", columns)
    for cost in costs:
        unit, ours, other, theirs = cost.measure(cost.x, settings)
        cells = (unit, f"{ours:.1f}", other, f"{theirs:.1f}", f"{ours / theirs:.2f}")
        table.add(cost.name, *cells, str(cost.most), verdict(ours <= cost.most * theirs))
    return table


def offered(patterns):
    """The section's rows. Compiling takes minutes, so a pattern must ask for those that do."""
    asked = any("compiled" in pattern for pattern in patterns)
    return (*PLAIN, *CHANNELS_LAST, *POINTWISE, *(COMPILED if asked else ()), *COSTS)


def tables(rows, settings):
    """The tables of `rows`, which are some of those offered, or their shrunken forms."""
    import torch

    torch.set_num_threads(settings.threads)
    steps = [row for row in rows if isinstance(row, StepRow)]
    costs = [row for row in rows if isinstance(row, Cost)]
    made = _steps(steps, settings) if steps else []
    if costs:
        made.append(_costs(costs, settings))
    return made
