"""A linear filter's real weights, in the forms that its methods take."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._args.factors import is_whole, outer_factors

# Outer products, to be added. Each has a line for every spatial axis.
Terms: TypeAlias = Sequence[Sequence[NDArray]]


class Weights:
    """A whole kernel, or its `terms`, or both. With `sparse`, zeros are outside the window."""

    def __init__(self, kernel: NDArray | None, terms: Terms | None, sparse: bool = False) -> None:
        self._kernel, self.terms = kernel, terms
        parts = [kernel] if terms is None else [line for term in terms for line in term]
        self.finite = all(np.isfinite(part).all() for part in parts if part is not None)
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
            products = (functools.reduce(np.multiply.outer, map(_wide, t)) for t in self.terms)
            self._kernel = functools.reduce(np.add, products)
        return self._kernel

    @functools.cached_property
    def whole(self) -> bool:
        return is_whole(self.kernel)

    def lines(self, places: Sequence[int], dtype: DType) -> NDArray:
        """Each term's lines for the spatial axes `places`, end to end. The first takes over the
        single taps of the other axes."""
        assert self.terms is not None
        joined = []
        for term in self.terms:
            rest = [_wide(line) for place, line in enumerate(term) if place not in places]
            joined.append(functools.reduce(np.multiply, rest, _wide(term[places[0]])))
            joined += [term[place] for place in places[1:]]
        return np.concatenate([line.astype(dtype) for line in joined])


def _wide(line: NDArray) -> NDArray:
    """In a type whose products are accurate, or wrap as integer sums do."""
    return line.astype(np.int64 if line.dtype.kind in "biu" else np.result_type(line, np.float64))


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


def of_terms(terms: Terms) -> list[Weights]:
    """The real part, and then any imaginary one."""
    return [Weights(None, part) for part in _term_parts(terms) if part]


def of_kernel(kernel: NDArray, sparse: bool, factor: bool) -> list[Weights]:
    """The same. With `factor`, it is looked at whether the kernel is an outer product."""
    lines = outer_factors(kernel) if factor else None
    if kernel.dtype.kind != "c":
        return [Weights(kernel, lines and [lines], sparse)]
    # The lines of a complex kernel are not whole when it is, and their parts hide its zeros.
    parts = _term_parts([lines]) if lines and not (sparse or is_whole(kernel)) else (None, None)
    return [Weights(*pair, sparse) for pair in zip((kernel.real, kernel.imag), parts)]
