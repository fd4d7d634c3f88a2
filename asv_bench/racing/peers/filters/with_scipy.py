"""SciPy: `ndimage`, which has no threads, and the FFT convolutions of `signal`."""

import math

import numpy as np
from scipy import fft, ndimage, signal

from racing.peers import Entry

# Beyond this the FFT is many times faster, and `ndimage.correlate` can take minutes and gigabytes.
MOST_DIRECT_TAPS = 256


def _by_fft(function, row, x, kernel, threads):
    """The border is zeros, which spares SciPy a padded copy."""
    flipped = np.flip(kernel).reshape(row.window).copy()

    def run():
        with fft.set_workers(threads):
            y = function(x.astype(kernel.dtype, copy=False), flipped, "same", row.axes)
        return np.rint(y).astype(x.dtype) if row.is_integer else y

    return Entry(function.__name__, run, levels=1, region=row.interior)


def entries(row, operands, threads):
    if row.op != "correlate" or math.prod(row.window) <= MOST_DIRECT_TAPS:
        yield Entry(row.op, row.call(operands, ndimage), levels=row.truncations)
    if row.op == "correlate":
        for function in (signal.fftconvolve, signal.oaconvolve):
            yield _by_fft(function, row, *operands, threads)
