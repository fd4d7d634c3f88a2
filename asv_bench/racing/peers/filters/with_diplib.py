"""DIPlib. Its linear filters give floats for integers, and are not asked to convert them."""

import math
from functools import partial

import diplib as dip
import numpy as np

from racing.peers import Entry

# Beyond this the FFT is many times faster.
MOST_DIRECT_TAPS = 256


def _image(array):
    """A view in which no axis is taken for channels. DIPlib lists the axes in reverse."""
    return dip.Image(array, None)


def entries(row, operands, threads):
    dip.SetNumberOfThreads(threads)
    x, sides = _image(operands[0]), list(row.window[::-1])

    def entry(function, *arguments, levels=0, **options):
        # Its mirror does not repeat the edge, as SciPy's "reflect" does.
        call = partial(function, x, *arguments, **options)
        return Entry(function.__name__, call, levels=levels, region=row.interior)

    def window(kind):
        if row.radius:
            return kind(_image(row.footprint().reshape(row.window)))
        return kind(sides, "rectangular")

    if row.op == "gaussian_filter":
        sigmas = [row.sigma if k > 1 else 0 for k in sides]
        reach = (row.side // 2 - 0.01) / row.sigma  # It rounds the radius up.
        yield entry(dip.Gauss, sigmas, method="FIR", truncation=reach, levels=1)
    elif row.op == "uniform_filter":
        yield entry(dip.Uniform, window(dip.Kernel), levels=1)
    elif row.op == "maximum_filter":
        yield entry(dip.Dilation, window(dip.SE))
    elif row.op == "median_filter":
        yield entry(dip.MedianFilter, window(dip.Kernel))
    elif row.op == "correlate":
        flipped = _image(np.flip(operands[1]).reshape(row.window).copy())
        if math.prod(sides) <= MOST_DIRECT_TAPS:
            yield entry(dip.GeneralConvolution, flipped, levels=1)
        # Periodic, so with no padded copy. In DIPlib 3.6 an odd length gives wrong sums.
        if all(n % 2 == 0 for n in row.x):
            yield entry(dip.ConvolveFT, flipped, levels=1)
