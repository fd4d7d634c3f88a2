"""Whole networks, beside ONNX Runtime with every graph optimisation."""

import numpy as np

from benchmarks.networks import LAYOUTS
from racing import contest, timing
from racing.report import Table, ms, verdict

TARGETS = {"resnet50": 1.15, "mobilenet-v2": 1.0, "whisper-front": 1.15}


def table(networks, settings):
    """The channels-first ratio is judged. ONNX Runtime chooses its own layout in both."""
    from racing.peers import onnx_model, with_onnxruntime

    columns = ["network", "onnxruntime", "convkit", "ratio", "target", "result"]
    result = Table(
        "Whole networks, in ms. Ratios are ONNX Runtime's time over convkit's.",
        [*columns, "channels_last", "its ratio"],
    )
    for network in networks:
        theirs = with_onnxruntime.session(*onnx_model.of_network(network), settings.threads)
        calls = {layout: network.call(layout) for layout in LAYOUTS}
        answers = calls["channels_first"](), np.moveaxis(calls["channels_last"](), -1, 1)
        for layout, answer in zip(LAYOUTS, answers):
            contest.check(answer, theirs(), f"{network.name} in {layout}: onnxruntime")
        first, last, peer = timing.interleave(calls | {0: theirs}, 3 * settings.seconds).values()
        target = TARGETS[network.name]
        judged = (f"{peer / first:.2f}", f"{target:.2f}", verdict(peer / first >= target))
        result.add(network.name, ms(peer), ms(first), *judged, ms(last), f"{peer / last:.2f}")
    return result
