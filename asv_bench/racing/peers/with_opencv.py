"""OpenCV: its image filters, one plane at a time, and its dnn module."""

import cv2
import numpy as np

from racing.peers import Entry, onnx_model

VERSION = cv2.__version__
_BORDERS = {
    "constant": cv2.BORDER_CONSTANT,
    "edge": cv2.BORDER_REPLICATE,
    "reflect": cv2.BORDER_REFLECT_101,
    "symmetric": cv2.BORDER_REFLECT,
    "wrap": cv2.BORDER_WRAP,
}


def _by_plane(row, x, function, growth=0):
    """An entry that calls `function(plane, channel, target)` on every plane."""

    def run():
        y = np.empty((*x.shape[:2], *(n + growth for n in x.shape[2:])), x.dtype)
        for image, channel in np.ndindex(x.shape[:2]):
            function(x[image, channel], channel, y[image, channel])
        return y

    return Entry(function.__name__, run)


def _image_filters(row, operands):
    x, p = operands[0], row.padding
    keeps_shape = row.stride == row.dilation == 1 and row.kernel == (2 * p + 1,) * 2
    box = np.ones(row.kernel, np.uint8)

    def border(plane, channel, target):
        cv2.copyMakeBorder(plane, p, p, p, p, _BORDERS[row.mode], target)

    def filter2d(plane, channel, target):
        cv2.filter2D(plane, -1, operands[1][channel, 0], target, borderType=cv2.BORDER_CONSTANT)

    def dilate(plane, channel, target):
        cv2.dilate(plane, box, target)

    if row.op == "pad":
        yield _by_plane(row, x, border, 2 * p)
    elif row.op == "conv" and keeps_shape and row.groups == row.channels == row.filters:
        yield _by_plane(row, x, filter2d)
    elif row.op == "max_pool" and keeps_shape:
        yield _by_plane(row, x, dilate)


def entries(row, operands, threads):
    cv2.setNumThreads(threads)
    if row.ndim == 2 and not row.channels_last and row.dtype in ("float32", "float64"):
        yield from _image_filters(row, operands)
    built = row.ndim <= 3 and row.op != "col2im" and onnx_model.build(row, operands)
    if built:
        model, x = built
        net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))

        def forward():
            net.setInput(x)
            return net.forward()

        yield Entry("dnn", forward)
