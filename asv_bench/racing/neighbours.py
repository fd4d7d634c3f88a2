"""The sections of the race on how convkit shares a process. They work as those of `sections`."""

import gc
import signal
import time

import numpy as np

import convkit as ck
from benchmarks.workloads import random
from racing import probes, timing
from racing.report import Table, ms, verdict


def alternate(rows, settings):
    """Calls that alternate with NumPy's `@`, whose thread pool could fight ours."""
    columns = ["call", "first import", "ours", "@", "both", "ratio", "result"]
    title = "Alternating with @, in ms: im2col within 2 times the two apart, and conv within 2.5"
    table = Table(title, columns, 22)
    for first in ("convkit", "torch") if "torch" in settings.peers else ("convkit",):
        for case, t in probes.run("alternate", settings.threads, settings.seconds, first).items():
            ratio, most = t["both"] / (t["ours"] + t["matmul"]), 2.5 if "conv" in case else 2
            table.add(case, first, *map(ms, t.values()), f"{ratio:.2f}", verdict(ratio <= most))
    return table


def spin(rows, settings):
    """Networks whose speed depends on how idle threads wait. Each run is a process of its own."""
    table = Table(
        "Networks, in ms", ["network", "as is", "beside", "ratio", "target", "result"], 40
    )
    common = settings.threads, settings.seconds
    pairs = {
        "ours, beside OpenMP's default spin": (
            lambda: probes.run("chain", *common),
            lambda: probes.run("chain", *common, GOMP_SPINCOUNT="300000"),
            1.25,
        )
    }
    if "torch" in settings.peers:
        pairs["torch's, beside one without convkit"] = (
            lambda: probes.run("torch", *common, "convkit"),
            lambda: probes.run("torch", *common, "torch"),
            1.15,
        )
    for name, (*calls, most) in pairs.items():
        turns = [[call() for call in calls] for _ in range(timing.ROUNDS)]
        ours, other = np.min(turns, 0)
        ratio = ours / other
        table.add(name, ms(ours), ms(other), f"{ratio:.2f}", str(most), verdict(ratio <= most))
    return table


def lengths(rows, settings):
    """Signals of many lengths: a call among 3,000, and a first one, beside one among 100."""
    columns = ["call", "among 100", "among 3,000", "ratio", "result", "first", "ratio"]
    table = Table("Many lengths, in µs a call: at most 3 times as long", columns, 24)
    cells, taps, w = random((8 * 20_000,)), random((31,)), random((16, 8, 5))
    calls = {
        "correlate": lambda n: ck.correlate(cells[:n], taps, padding="same"),
        "conv": lambda n: ck.conv(cells[: 8 * n].reshape(8, n), w, padding=2),
        "max_pool": lambda n: ck.max_pool(cells[:n], 4),
        "im2col": lambda n: ck.im2col(cells[:n], 64, stride=32),
    }

    def passes(call, sizes):
        ck.clear_caches()
        for _ in range(3):
            start = time.perf_counter()
            for n in sizes:
                call(n)
            yield (time.perf_counter() - start) / len(sizes) * 1e6

    for name, call in calls.items():
        for least in (1000, 16_000):
            sizes = (least + np.random.default_rng(0).permutation(3000)).tolist()
            few, (first, *later) = min(passes(call, sizes[:100])), passes(call, sizes)
            ratio = min(later) / few
            warm = f"{few:.0f}", f"{min(later):.0f}", f"{ratio:.2f}", verdict(ratio <= 3)
            table.add(f"{name}, from {least:,}", *warm, f"{first:.0f}", f"{first / few:.2f}")
    return table


def margins(rows, settings):
    """`conv_grad_input` through padding that copies cells."""
    columns = ["input", "mode", "ms", "zeros, ms", "ratio"]
    table = Table("conv_grad_input under padding modes, beside zeros", columns, 32)
    for shape, w_shape, mode, pad, dilation in (
        ((1, 10**7), (1, 1, 9), "reflect", 4, 1),
        ((1, 2000, 2000), (1, 1, 5, 5), "wrap", 2, 1),
        ((4, 64, 56, 56), (64, 64, 3, 3), "reflect", 1, 1),
        ((1, 9, 9), (1, 1, 3, 3), "edge", 10**4, 10**4),
    ):
        operands, options = (random(shape), random(w_shape), shape), {"dilation": dilation}
        calls = {
            each: lambda a=operands, o=options | {"padding": pad, "padding_mode": each}: (
                ck.conv_grad_input(*a, **o)
            )
            for each in (mode, "constant")
        }
        ours, zeros = timing.interleave(calls, settings.seconds).values()
        name = f"{'x'.join(map(str, shape))}, padding {pad:,}"
        table.add(name, mode, ms(ours), ms(zeros), f"{ours / zeros:.2f}")
    return table


def interrupt(rows, settings):
    """The time from Ctrl-C to `KeyboardInterrupt`, in calls that would take seconds or more."""
    table = Table("Until KeyboardInterrupt, in ms: at most 500", ["call", "ms", "result"], 20)
    x, w, y = random((8, 128, 128, 128)), random((256, 128, 15, 15)), random((8, 256, 114, 114))
    samples, half = random((10**7,)), 5 * 10**6
    columns = np.broadcast_to(np.float32(1), (10**6, 10**6))
    g = ck.ConvolveGeometry((10**6,), (half // 10,))
    calls = {
        "conv": lambda: ck.conv(x, w),
        "conv_grad_input": lambda: ck.conv_grad_input(y, w, x.shape),
        "conv_grad_weight": lambda: ck.conv_grad_weight(y, x, 15),
        "col2im": lambda: ck.col2im(columns, (2 * 10**6 - 1,), 10**6),
        "max_pool": lambda: ck.max_pool(samples, half, stride=1),
        "lp_pool": lambda: ck.lp_pool(samples, half, stride=1, p=50),
        "max_pool_grad": lambda: ck.max_pool_grad(samples[: half + 1], samples, half, stride=1),
        "mapped.avg_pool": lambda: ck.mapped.avg_pool(samples[: 10**6], g),
    }
    previous, delay = signal.signal(signal.SIGALRM, signal.default_int_handler), 0.2
    gc.disable()  # Python drops an interrupt that lands in a callback of the collector, as JAX has.
    for name, call in calls.items():
        start = time.perf_counter()
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            call()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            wait = time.perf_counter() - start - delay
            table.add(name, ms(wait), verdict(wait <= 0.5))
    gc.enable()
    signal.signal(signal.SIGALRM, previous)
    return table
