"""OpenCV's image filters, on a picture with or without channels, or on a signal as one row."""

from functools import partial

import cv2
import numpy as np

from racing.peers import Entry

VERSION = cv2.__version__
# `dilate` reads a box's whole side for each result: most of a minute for a long rolling maximum.
MOST_DILATED_SIDE = 1000


def entries(row, operands, threads):
    cv2.setNumThreads(threads)
    if len(row.x) == 1:
        x, shape = operands[0][None], (1, row.side)
    elif row.axes == (0, 1) and len(row.x) <= 3:
        x, shape = operands[0], (row.side, row.side)
    else:
        return

    def entry(function, *arguments, levels=0):
        call = partial(function, x, *arguments, borderType=cv2.BORDER_REFLECT)
        return Entry(function.__name__, call, levels=levels)

    if row.op == "gaussian_filter":
        # On integers `GaussianBlur` rounds its weights to as many bits as a pixel has.
        yield entry(cv2.GaussianBlur, shape[::-1], row.sigma, levels=3)
        taps = (cv2.getGaussianKernel(k, row.sigma) for k in shape[::-1])
        yield entry(cv2.sepFilter2D, -1, *taps, levels=1)
    elif row.op == "uniform_filter":
        yield entry(cv2.blur, shape[::-1], levels=1)
    elif row.op == "correlate":
        yield entry(cv2.filter2D, -1, operands[1].reshape(shape), levels=1)
    elif row.op == "maximum_filter" and row.side <= MOST_DILATED_SIDE:
        yield entry(cv2.dilate, row.footprint().reshape(shape).astype(np.uint8))
    elif row.op == "median_filter" and row.size and len(row.axes) == 2:
        types = ("uint8", "uint16", "int16", "float32") if row.size <= 5 else ("uint8",)
        if row.dtype in types:  # Its border always repeats the edge.
            yield Entry("medianBlur", partial(cv2.medianBlur, x, row.size), region=row.interior)
