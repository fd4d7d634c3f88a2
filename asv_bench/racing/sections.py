"""The sections of the race beyond the rows. Each takes the rows and settings, and gives a table."""

import dataclasses
import json
import sys
from collections import Counter

import numpy as np

import convkit as ck
from benchmarks.workloads import Row
from racing import contest, probes, timing
from racing.peers import load
from racing.report import Table, ms, verdict

# How often each occurs, then input channels, side, filters, kernel and stride.
_RESNET18 = (
    (1, 3, 224, 64, 7, 2),
    (4, 64, 56, 64, 3, 1),
    *(
        layer
        for c, side in ((64, 56), (128, 28), (256, 14))
        for layer in (
            (1, c, side, 2 * c, 3, 2),
            (1, c, side, 2 * c, 1, 2),
            (3, 2 * c, side // 2, 2 * c, 3, 1),
        )
    ),
)


def resnet(rows, settings):
    """The twenty convolutions of ResNet-18, summed."""
    goals = {"torch": 1.4, "onnxruntime": 1.4, "ncnn": 1.0}
    peers = {name: peer for name, peer in settings.peers.items() if name in goals}
    settings = dataclasses.replace(settings, peers=peers, seconds=settings.seconds / 3)
    columns = ["peer", "batch", "its ms", "prepared ms", "conv ms", "ratio", "target", "result"]
    table = Table("ResNet-18's convolutions, summed", columns)
    for batch in (1, 4):
        total = Counter()
        for count, c, side, filters, k, stride in _RESNET18:
            row = Row("resnet", "conv", (batch, c, side, side), (k, k), filters, stride, k // 2)
            record = contest.race(row, settings)
            if record["notes"]:
                raise RuntimeError(f"A layer of ResNet-18 is missing: {record['notes']}")
            total.update({name: count * time for name, time in record["seconds"].items()})
        for name in peers:
            ratio = total[name] / total["prepared"]
            times = (ms(total[who]) for who in (name, "prepared", "convkit"))
            goal = goals[name]
            table.add(name, str(batch), *times, f"{ratio:.2f}", str(goal), verdict(ratio >= goal))
    return table


def tiny(rows, settings):
    """The overhead of a call."""
    columns = ["function", "convkit", "torch", "ratio", "result"]
    table = Table("Calls on a 1x2x8x8 array, in µs: at most twice torch's time", columns)
    settings = dataclasses.replace(settings, peers=load(["torch"]), seconds=settings.seconds / 4)
    for op in ("im2col", "col2im", "pad", "conv", "conv_grad_input", "max_pool", "avg_pool"):
        row = Row(op, op, (1, 2, 8, 8), (3, 3), filters=2, padding=1)
        seconds = contest.race(row, settings)["seconds"]
        ours, theirs = seconds["convkit"] * 1e6, seconds["torch"] * 1e6
        ratio = ours / theirs
        table.add(op, f"{ours:.1f}", f"{theirs:.1f}", f"{ratio:.2f}", verdict(ratio <= 2))
    return table


def dtypes(rows, settings):
    """Integer and complex convolutions beside float32."""
    types = ("float32", "uint8", "int8", "int16", "int32", "int64", "complex64")
    table = Table("Time over float32's: at most 5", ["row", "float32 ms", *types[1:], "result"])
    for row in (
        Row("dense 3x3", "conv", (2, 64, 28, 28), (3, 3), 64, padding=1),
        Row("dense 5x5", "conv", (1, 16, 128, 128), (5, 5), 16, padding=2),
        Row("depthwise", "conv", (2, 96, 56, 56), (3, 3), 96, padding=1, groups=96),
        Row("one plane", "conv", (1, 1, 720, 1280), (7, 7), 1, padding=3),
    ):
        typed = {name: dataclasses.replace(row, dtype=name) for name in types}
        calls = {name: each.call(each.operands()) for name, each in typed.items()}
        base, *others = timing.interleave(calls, settings.seconds).values()
        cells = (f"{time / base:.2f}" for time in others)
        table.add(row.name, ms(base), *cells, verdict(max(others) <= 5 * base))
    return table


def masked(rows, settings):
    """What the window rule costs under Winograd, where cells hold no data."""
    row = Row("masked", "conv", (16, 64, 56, 56), (3, 3), 64, padding=1)
    cell, half = np.s_[5, 7, 30, 30], np.s_[..., :28]
    cases = {
        "one NaN": (cell, np.nan, 1.3),
        "half NaN": (half, np.nan, 1.5),
        "half 1e20": (half, 1e20, 1.5),
        "half zeros": (half, 0, 1.5),
    }
    clean, w = row.operands()
    calls = {"clean": row.prepared_call([clean, w])}
    for name, (cells, value, _) in cases.items():
        x = clean.copy()
        x[cells] = value
        calls[name] = row.prepared_call([x, w])
    times = timing.interleave(calls, 2 * settings.seconds)
    columns = ["input", "ms", "clean ms", "ratio", "at most", "result"]
    table = Table("A 3x3 layer's time on masked input, over that on clean input", columns)
    for name, (*_, most) in cases.items():
        ratio = times[name] / times["clean"]
        cells = (ms(times[name]), ms(times["clean"]), f"{ratio:.2f}", str(most))
        table.add(name, *cells, verdict(ratio <= most))
    return table


def threads(rows, settings):
    """Two threads beside one, on the rows that multiply more than they move."""
    columns = ["row", "1 thread", "2 threads", "ratio", "result"]
    table = Table("Compute-bound rows, in ms: two threads give at least 1.7 times one", columns)
    for row in rows:
        if row.flops < 100 * np.prod(row.x):
            continue
        call = row.call(row.operands())

        def on(count, call=call):
            with ck.config(threads=count):
                call()

        calls = {1: lambda: on(1), 2: lambda: on(2)}
        one, two = timing.interleave(calls, settings.seconds / 2).values()
        table.add(row.name, ms(one), ms(two), f"{one / two:.2f}", verdict(one >= 1.7 * two))
    return table


def tenfold(what, rows, settings):
    """Each row beside itself on ten times the cells: time, and memory beyond the result."""
    columns = ["row", "ms", "10x ms", "ratio", "scratch MiB", "10x scratch MiB", "result"]
    table = Table(f"Ten times {what}: at most 12 times as long, and no more scratch", columns)
    for small in rows:
        large = dataclasses.replace(small, x=(*small.x[:-2], 5 * small.x[-2], 2 * small.x[-1]))
        pair = (small, large)
        calls = {row.x: row.call(row.operands()) for row in pair}
        short, long = timing.interleave(calls, settings.seconds).values()
        scratch = [float("nan")] * 2
        if sys.platform == "linux":
            records = (json.dumps(dataclasses.asdict(row)) for row in pair)
            kind = type(small).__name__
            scratch = [probes.run("scratch", settings.threads, kind, r) / 2**20 for r in records]
        # Resident memory moves in huge pages of 2 MiB, one at each end of the result.
        met = long <= 12 * short and not scratch[1] > scratch[0] + 4
        cells = (f"{long / short:.1f}", *(f"{size:.1f}" for size in scratch), verdict(met))
        table.add(small.name, ms(short), ms(long), *cells)
    return table


def scale(rows, settings):
    """Layers on ten times the pixels."""
    layers = (
        Row("conv 3x3", "conv", (1, 32, 160, 256), (3, 3), 32, padding=1),
        Row("conv stride 2", "conv", (1, 32, 160, 256), (3, 3), 32, 2, 1),
        Row("filter 9x9", "conv", (1, 1, 1024, 1024), (9, 9), 1, padding=4),
        Row("grad weight", "conv_grad_weight", (1, 32, 160, 256), (3, 3), 32, padding=1),
        Row("max_pool", "max_pool", (1, 32, 512, 512), (3, 3), stride=2, padding=1),
    )
    return tenfold("the pixels", layers, settings)


def inputs(rows, settings):
    """torch and JAX arrays as operands, beside NumPy's."""
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)
    columns = ["row", "NumPy ms", "torch", "JAX", "result"]
    table = Table("Time on other arrays over the time on NumPy's: at most 1.1", columns)
    for row in rows:
        # All three read the same memory, so that its alignment favours none.
        arrays = [jax.numpy.asarray(operand) for operand in row.operands()]
        calls = {
            "numpy": row.call([np.from_dlpack(array) for array in arrays]),
            "torch": row.call([torch.from_dlpack(array) for array in arrays]),
            "jax": row.call(arrays),
        }
        for name in ("torch", "jax"):
            contest.check(calls["numpy"](), calls[name](), f"{row.name}: {name} input")
        base, *others = timing.interleave(calls, settings.seconds / 2).values()
        cells = (f"{time / base:.2f}" for time in others)
        table.add(row.name, ms(base), *cells, verdict(max(others) <= 1.1 * base))
    return table


def others(rows, settings):
    """The remaining functions beside torch."""
    from racing.other_functions import pairs

    table = Table("Other functions, in ms", ["function", "convkit", "torch", "ratio"], 28)
    for name, ours, theirs in pairs(settings.threads):
        results = (call() for call in (ours, theirs))
        for mine, other in zip(*(y if isinstance(y, tuple) else (y,) for y in results)):
            contest.check(mine, other, f"{name}: torch")
        mine, other = timing.interleave({0: ours, 1: theirs}, settings.seconds / 2).values()
        table.add(name, ms(mine), ms(other), f"{other / mine:.2f}")
    return table
