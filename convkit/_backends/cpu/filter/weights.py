"""A linear filter's real weights, in the forms that its methods take."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._args.factors import is_whole, outer_factors
from convkit._backends.cpu.filter.axes import FilterAxis, window_of

# Outer products, to be added. Each has a line for every spatial axis.
Terms: TypeAlias = Sequence[Sequence[NDArray]]


class Weights:
    """A whole kernel, or its `terms`, or both.

    With `sparse`, zeros are outside the window. With `integers`, the sums are whole, and may wrap.
    """

    def __init__(
        self, kernel: NDArray | None, terms: Terms | None, sparse: bool, integers: bool
    ) -> None:
        self._kernel, self.terms, self.integers = kernel, terms, integers
        parts = [kernel] if terms is None else [line for term in terms for line in term]
        self.finite = all(np.isfinite(part).all() for part in parts if part is not None)
        self.positive = all((part > 0).all() for part in parts if part is not None)
        self.sparse = sparse and not self.kernel.all()
        if terms is None:
            self.total = _total(self.kernel)
        else:  # It also bounds what any pass makes.
            self.total = sum(math.prod(map(_total, term)) for term in terms)
        # Programs follow this, and not the values.
        zeros = np.packbits(self.kernel != 0).tobytes() if self.sparse else None
        self.structure = (terms and len(terms), zeros, self.finite)
        self.packed: tuple[object, NDArray | None] = None, None  # by the method that last ran

    @property
    def kernel(self) -> NDArray:
        if self._kernel is None:
            assert self.terms is not None
            terms = (_widened(term, self.integers) for term in self.terms)
            products = (functools.reduce(np.multiply.outer, term) for term in terms)
            self._kernel = functools.reduce(np.add, products)
        return self._kernel

    @functools.cached_property
    def whole(self) -> bool:
        return is_whole(self.kernel)

    def window(self, axes: Sequence[FilterAxis]) -> NDArray:
        """The kernel on a filter's `axes`, widened."""
        return window_of(axes, *_widened([self.kernel], self.integers))

    def lines(self, axes: Sequence[FilterAxis], dtype: DType) -> NDArray:
        """Each term's lines for the axes that have several taps, end to end. The first takes over
        the single taps of the others."""
        assert self.terms is not None
        places = [a.place for a in axes if a.place is not None and a.halo]
        folds = {a.place: a.fold for a in axes if a.fold}
        joined = []
        for term in (_widened(term, self.integers) for term in self.terms):
            term = [
                folds[i].applied(line, 0) if i in folds else line for i, line in enumerate(term)
            ]
            rest = [line for place, line in enumerate(term) if place not in places]
            first, *others = (term[place] for place in places)
            first = functools.reduce(np.multiply, rest, first)
            # The first line's pass comes last. The others are scaled, exactly, to add up to 1 or
            # less, so that no pass overflows where the whole sum would not.
            plain = dtype.kind != "f" or not self.finite or not 0 < self.total < 1e30
            shifts = [
                0 if plain else max(math.frexp(_total(line) * 0.999)[1], 0) for line in others
            ]
            joined.append(first * 2.0 ** sum(shifts) if any(shifts) else first)
            joined += [line * 2.0**-n if n else line for line, n in zip(others, shifts)]
        return np.concatenate([line.astype(dtype) for line in joined])


def _widened(term: Sequence[NDArray], integers: bool) -> list[NDArray]:
    """As float64, whose products are accurate; or as int64, whose products wrap as sums do."""
    return [line.astype(np.int64 if integers else np.float64) for line in term]


def _total(weights: NDArray) -> float:
    """The sum of the magnitudes, rounded up."""
    return float(np.abs(weights, dtype=np.float64).sum()) * (1 + 1e-9)


def _term_parts(terms: Terms) -> tuple[Terms, Terms]:
    """The real and the imaginary part of complex terms, multiplied out."""
    parts: tuple[list[list[NDArray]], ...] = ([], [])
    for term in terms:
        real: list[list[NDArray]] = [[]]
        imaginary: list[list[NDArray]] = []
        for line in term:
            made = [[[*t, line.real] for t in part] for part in (real, imaginary)]
            if line.dtype.kind == "c":
                made[0] += [[*t, -line.imag] for t in imaginary]
                made[1] += [[*t, line.imag] for t in real]
            real, imaginary = made
        parts[0].extend(real)
        parts[1].extend(imaginary)
    return parts[0], parts[1]


def of_rows(kernels: Sequence[NDArray | None], integers: bool) -> list[Weights]:
    """The real part of a separable `FilterSpec`'s operands, and then any imaginary one."""
    count, one = max(len(rows) for rows in kernels if rows is not None), np.ones(1, bool)
    terms = [[one if rows is None else rows[t] for rows in kernels] for t in range(count)]
    return [Weights(None, part, False, integers) for part in _term_parts(terms) if part]


def of_kernel(
    kernels: Sequence[NDArray], integers: bool, sparse: bool, factor: bool
) -> list[Weights]:
    """The same for one whole kernel. With `factor`, an outer product is looked for."""
    (kernel,) = kernels
    lines = outer_factors(kernel) if factor else None
    if kernel.dtype.kind != "c":
        return [Weights(kernel, [lines] if lines else None, sparse, integers)]
    # The lines of a complex kernel are not whole when it is, and their parts hide its zeros.
    parts = _term_parts([lines]) if lines and not (sparse or is_whole(kernel)) else (None, None)
    return [Weights(*pair, sparse, False) for pair in zip((kernel.real, kernel.imag), parts)]
