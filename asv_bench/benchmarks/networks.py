"""Whole networks with random weights, each as a list of layers, and convkit's calls for them.

for name, call in RESNET50.layer_calls().items():  # each on the arrays that reach it
    print(name, timeit(call, number=100))
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

import convkit as ck

from .workloads import Row, random

LAYOUTS = ("channels_first", "channels_last")


@dataclass(frozen=True)
class Layer:
    """`activation(row(source) + bias + add)`. `row` is channels-first, and can be raced alone."""

    row: Row
    reads: tuple  # the names of its source and of any `add`; the network's input is "x"
    activation: str | tuple | None
    seed: int

    def parameters(self):
        """The weights and bias of a convolution, scaled to keep the results of order one."""
        if self.row.op != "conv":
            return []
        shape = self.row.w_shape
        gain = 0.1 if len(self.reads) > 1 else 2 if self.activation else 1
        w = random(shape, seed=self.seed) * math.sqrt(gain / math.prod(shape[1:]))
        return [w, 0.1 * random(shape[:1], seed=self.seed + 1)]

    def function(self, layout):
        """convkit's function of the arrays that `reads` names."""
        row = self.row
        if row.op == "adaptive_avg_pool":
            return lambda x: ck.adaptive_avg_pool(x, 1, layout=layout)
        options = dict(row.window, layout=layout)
        if row.op == "max_pool":
            return lambda x: ck.max_pool(x, row.kernel, **options)
        options.update(groups=row.groups, activation=self.activation)
        layer = ck.PreparedConv(*self.parameters(), **options)
        return lambda x, add=None: layer(x, add=add)


class Network:
    """A list of layers that grows by `append`. The last one's result is the network's."""

    def __init__(self, name, x):
        self.name, self.layers, self.shapes, self.last = name, [], {"x": x}, "x"

    @property
    def channels(self):
        """Those of the last result."""
        return self.shapes[self.last][1]

    def append(self, name, filters, side, activation=None, *, source=None, add=None, **fields):
        """Add a layer that reads `source`, or the last result. `fields` are those of its `Row`."""
        source = source or self.last
        x = self.shapes[source]
        fields = {"op": "conv", "padding": side // 2, **fields}
        row = Row(name, x=x, kernel=(side,) * (len(x) - 2), filters=filters, **fields)
        reads = (source, add) if add else (source,)
        self.layers.append(Layer(row, reads, activation, 2 * len(self.shapes)))
        self.shapes[name], self.last = (x[0], filters, *row.output), name

    def input(self, layout="channels_first"):
        x = random(self.shapes["x"])
        return np.moveaxis(x, 1, -1).copy() if layout == "channels_last" else x

    def call(self, layout="channels_first"):
        """convkit's forward pass, ready to run. It drops each result after its last reader."""
        x, steps = self.input(layout), []
        last_reader = {name: layer for layer in self.layers for name in layer.reads}
        for layer in self.layers:
            spent = [name for name in layer.reads if last_reader[name] is layer]
            steps.append((layer.row.name, layer.function(layout), layer.reads, spent))

        def forward():
            results = {"x": x}
            for name, function, reads, spent in steps:
                results[name] = function(*map(results.get, reads))
                for key in spent:
                    del results[key]
            return results[self.last]

        return forward

    def layer_calls(self, layout="channels_first"):
        """Each layer's call, by name, ready to run on the arrays that a forward pass gives it."""
        results, calls = {"x": self.input(layout)}, {}
        for layer in self.layers:
            call = partial(layer.function(layout), *map(results.get, layer.reads))
            calls[layer.row.name], results[layer.row.name] = call, call()
        return calls


def _classifier(net):
    """End `net` in a global average and 1,000 classes."""
    net.append("average", net.channels, net.shapes[net.last][-1], op="adaptive_avg_pool", padding=0)
    net.append("classifier", 1000, 1)
    return net


def _resnet50():
    """Version 1.5, whose stride is in the 3x3 layer. Each norm is folded into a convolution."""
    net = Network("resnet50", (1, 3, 224, 224))
    net.append("stem", 64, 7, "relu", stride=2)
    net.append("pool", 64, 3, op="max_pool", stride=2)
    for stage, (width, blocks) in enumerate(((64, 3), (128, 4), (256, 6), (512, 3)), 1):
        for i in range(blocks):
            name, source, stride = f"{stage}.{i}", net.last, 2 if stage > 1 and i == 0 else 1
            if i == 0:
                net.append(f"{name}-shortcut", 4 * width, 1, stride=stride)
            shortcut = net.last
            net.append(f"{name}-narrow", width, 1, "relu", source=source)
            net.append(f"{name}-3x3", width, 3, "relu", stride=stride)
            net.append(f"{name}-widen", 4 * width, 1, "relu", add=shortcut)
    return _classifier(net)


def _mobilenet_v2():
    net, relu6 = Network("mobilenet-v2", (1, 3, 224, 224)), (0, 6)
    net.append("stem", 32, 3, relu6, stride=2)
    # Filters, blocks, and the first block's stride.
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for stage, (filters, blocks, stride) in enumerate(stages, 1):
        for i in range(blocks):
            name, shortcut = f"{stage}.{i}", net.last if i else None
            if stage > 1:
                net.append(f"{name}-expand", 6 * net.channels, 1, relu6)
            wide = net.channels
            net.append(f"{name}-depthwise", wide, 3, relu6, stride=1 if i else stride, groups=wide)
            net.append(f"{name}-project", filters, 1, add=shortcut)
    net.append("head", 1280, 1, relu6)
    return _classifier(net)


def _whisper_front():
    net = Network("whisper-front", (1, 80, 3000))
    net.append("first", 384, 3, "gelu")
    net.append("second", 384, 3, "gelu", stride=2)
    return net


NETWORKS = RESNET50, MOBILENET_V2, WHISPER_FRONT = _resnet50(), _mobilenet_v2(), _whisper_front()
