"""Correlates a box of cells with a kernel, by `numpy.fft`.

Every transform is scaled ("ortho"), since NumPy would run an unscaled one in float64.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray

# A transform's error is at most about this many roundings of sum(abs(kernel)) * max(abs(cells)).
ROUNDINGS = 8


class Blocks(NamedTuple):
    """The last axes of a box are blocks of `lengths`. On a single axis, a `chain` of them may
    overlap, `step` cells apart."""

    lengths: Shape
    chain: int
    step: int

    @property
    def staged(self) -> Shape:
        return (self.lengths[0] + (self.chain - 1) * self.step, *self.lengths[1:])

    def spectrum(self, shape: Shape) -> Shape:
        """The shape of the transform of a box."""
        *leading, last = self.lengths
        return (*shape[: -len(self.lengths)], self.chain, *leading, last // 2 + 1)


class Transform:
    """A kernel of float64 or int64, and its spectrum in each precision that has been needed."""

    def __init__(self, blocks: Blocks, kernel: NDArray) -> None:
        self.blocks, self.kernel = blocks, kernel
        self.total = float(np.abs(kernel, dtype=np.float64).sum())
        self._spectra: dict[DType, NDArray] = {}

    def spectrum(self, dtype: DType) -> NDArray:
        if dtype not in self._spectra:
            *leading, last = lengths = self.blocks.lengths
            scaled = (self.kernel * math.sqrt(math.prod(lengths))).astype(dtype)
            spectrum = np.fft.rfft(scaled, last, norm="ortho")
            for axis in reversed(range(len(leading))):
                spectrum = np.fft.fft(spectrum, leading[axis], axis, norm="ortho")
            self._spectra[dtype] = np.conj(spectrum, out=spectrum)
        return self._spectra[dtype]

    def overwrite(self, cells: NDArray, windows: Shape, spare: memoryview | None = None) -> NDArray:
        """Put the sums of so many `windows` in the corner of finite `cells`, and return that.

        `spare` has room for the spectrum, if it is given.
        """
        lengths, chain, step = self.blocks
        rank = len(lengths)
        shape, kind = self.blocks.spectrum(cells.shape), np.result_type(cells, np.complex64)
        spectrum: NDArray = np.ndarray(shape, kind, spare)
        strides = (*cells.strides[:-rank], step * cells.itemsize, *cells.strides[-rank:])
        blocks = as_strided(cells, (*shape[:-1], lengths[-1]), strides)
        np.fft.rfft(blocks, norm="ortho", out=spectrum)
        for axis in range(-2, -rank - 1, -1):
            np.fft.fft(spectrum, axis=axis, norm="ortho", out=spectrum)
        spectrum *= self.spectrum(cells.dtype)
        for axis in range(-rank, -1):  # The rest of each axis has wrapped around, and is dropped.
            np.fft.ifft(spectrum, axis=axis, norm="ortho", out=spectrum)
            kept: Any = (..., slice(windows[axis]), *[slice(None)] * (-1 - axis))
            spectrum, blocks = spectrum[kept], blocks[kept]
        if chain == 1:
            np.fft.irfft(spectrum, lengths[-1], norm="ortho", out=blocks)
        else:
            blocks[..., :step] = np.fft.irfft(spectrum, lengths[-1], norm="ortho")[..., :step]
        return cells[tuple(map(slice, windows))]

    def exactly(self, cells: NDArray, windows: Shape) -> NDArray:
        """The sums of int64 cells under a whole kernel, which wrap as integer sums do.

        Both are cut into digits so short that float64 gives each product's sums exactly.
        """
        bits = (48 - self.kernel.size.bit_length()) // 2
        total = np.zeros(windows, np.int64)
        for shift, weights in _digits(self.kernel.astype(np.int64), bits):
            transform = Transform(self.blocks, weights)
            for more, digits in _digits(cells, bits):
                if shift + more < 64:
                    total += (
                        np.rint(transform.overwrite(digits, windows)).astype(np.int64)
                        << shift + more
                    )
        return total


def _digits(numbers: NDArray, bits: int) -> Iterator[tuple[int, NDArray]]:
    """Signed digits as float64, lowest first, each with its shift."""
    half = 1 << bits - 1
    for shift in range(0, 64, bits):
        if not numbers.any():
            return
        digits = ((numbers + half) & (2 * half - 1)) - half
        yield shift, digits.astype(np.float64)
        numbers = (numbers - digits) >> bits
