"""ncnn in float32, one image at a time. Its inputs and results stay in its own matrices."""

import tempfile
from pathlib import Path

import ncnn
import numpy as np

from racing.peers import Entry

VERSION = ncnn.__version__


def _per_axis(key, values):
    """ncnn numbers a setting `key` for the last axis, and ten more for each axis before it."""
    return {key + 10 * i: value for i, value in enumerate(reversed(values))}


def _layer(row, operands):
    """The layer's type, its numbered settings and its weights; None where ncnn has none."""
    n, p = row.ndim, row.padding
    suffix = {1: "1D", 2: "", 3: "3D"}[n]
    if row.op == "pad" and row.mode in ("constant", "edge", "reflect") and n > 1:
        settings = dict.fromkeys([0, 1, 2, 3] + [7, 8] * (n == 3), p)
        return "Padding", {**settings, 4: ("constant", "edge", "reflect").index(row.mode)}, None
    if row.op in ("max_pool", "avg_pool") and row.dilation == 1:
        settings = {0: int(row.op == "avg_pool"), 2: row.stride, 3: p, 5: 1}
        return "Pooling" + suffix, {**settings, **_per_axis(1, row.kernel)}, None
    if row.op not in ("conv", "conv_grad_input"):
        return None
    w = operands[1]
    settings = {0: row.filters, 2: row.dilation, 3: row.stride, 4: p, 6: w.size}
    settings.update(_per_axis(1, row.kernel))
    if row.groups > 1:
        suffix, settings[7] = "DepthWise" + suffix, row.groups
    if row.op == "conv":
        return "Convolution" + suffix, settings, w
    settings.update(zip((18, 19, 20), row.unreached[::-1]))
    by_output = w.reshape(row.groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return "Deconvolution" + suffix, {**settings, 0: row.channels}, by_output


def entries(row, operands, threads):
    usable = row.dtype == "float32" and row.ndim <= 3 and not row.channels_last
    layer = _layer(row, operands) if usable else None
    if layer is None:
        return
    kind, settings, w = layer
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.use_vulkan_compute = False
    text = " ".join(f"{key}={value}" for key, value in settings.items())
    failed = net.load_param_mem(f"7767517\n2 2\nInput x 0 1 x\n{kind} y 1 1 x y {text}\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.bin")
        # Four zero bytes mark plain float32 weights.
        path.write_bytes(bytes(4) + (b"" if w is None else w.tobytes()))
        if failed or net.load_model(str(path)):
            raise RuntimeError(f"ncnn could not load a {kind} layer")
    images = [ncnn.Mat(image).clone() for image in operands[0]]

    def run():
        results = []
        for image in images:
            with net.create_extractor() as extractor:
                extractor.input("x", image)
                results.append(extractor.extract("y")[1])
        return results

    yield Entry(kind, run, lambda results: np.stack([np.array(y) for y in results]))
