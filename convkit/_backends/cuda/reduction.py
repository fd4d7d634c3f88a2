"""What a filter or a pool makes of a window's cells. See kernels/reduction.cuh."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from convkit._args.dtypes import DType, NDArray, accumulator, extreme_of_none, real_dtype
from convkit._backends.cuda import plan
from convkit._backends.cuda.launch import by_value
from convkit._backends.specs import FilterSpec, PoolSpec

EXACT = np.dtype("u8,u8,f8")  # see kernels/saturation.cuh
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FIELD_BYTES = 16


class Kind(enum.IntEnum):
    WEIGHTED = 0
    MEAN = 1
    MAGNITUDES = 2  # a norm whose p is 1
    LARGEST = 3
    SMALLEST = 4
    VARIANCE = 5
    NORM = 6
    QUANTILE = 7


EXTREMES = (Kind.LARGEST, Kind.SMALLEST)


class _Padding(enum.IntEnum):
    NO_CELL = 0
    COUNTED = 1
    FILLED = 2


def _record_bytes(*fields: tuple[int, int]) -> tuple[int, int]:
    """The size and alignment of a C++ struct, from those of its fields."""
    size, alignment = 0, max(unit for _, unit in fields)
    for length, unit in (*fields, (0, alignment)):
        size += -size % unit + length
    return size, alignment


class Reduction(NamedTuple):
    kind: Kind
    cell: DType  # to which the cells of x are converted
    real: DType
    result: DType
    fill: Any = 0
    saturate: bool = False
    skip_nan: bool = False
    tally: bool = False  # windows differ in their number of cells, and the result depends on it
    taps: int = 1
    parameter: float = 0
    padding: _Padding = _Padding.FILLED
    gradual: bool = False  # see kernels/gradual.cuh

    @property
    def counter(self) -> DType:
        return np.dtype(np.int32 if self.taps < 2**31 else np.int64)

    @property
    def state_bytes(self) -> int:
        cell, real, count, flags = (
            (size, 8 if self.cell == EXACT else size)
            for size in (self.cell.itemsize, self.real.itemsize, self.counter.itemsize, 4)
        )
        fields = {
            Kind.MAGNITUDES: [real],
            Kind.VARIANCE: [cell, cell, real, real],
            Kind.NORM: [real, real],
        }
        state = _record_bytes(*fields.get(self.kind, [cell]))
        return _record_bytes(state, *[count, flags] * self.tally)[0]

    @property
    def windows(self) -> int:
        """How many adjacent windows a thread keeps in its registers. It is odd."""
        if self.kind in (Kind.VARIANCE, Kind.NORM):  # joining these takes long code
            return 3
        return min(max(64 // self.state_bytes - 1 | 1, 3), 15)

    def is_long(self, taps: int) -> bool:
        """Whether so many cells must be joined in parts, to keep the error small."""
        return self.kind not in (*EXTREMES, Kind.QUANTILE) and plan.is_long(self.cell, taps)

    def unfinished(self) -> "Reduction":
        """For a kernel that writes states, which calls with other results can then share."""
        return self._replace(result=self.real, saturate=False)

    def constants(self, source: DType | None) -> dict[str, Any]:
        """`source` is the type of x, unless the kernel reads states."""
        cell: DType | str = self.cell
        real: DType | str = self.real
        if self.gradual:
            real = "struct Gradual"
            cell = f"Complex<{real}>" if self.cell.kind == "c" else real
        return {
            "KIND": self.kind,
            "TALLY": self.tally,
            "SKIP_NAN": self.skip_nan,
            "SATURATE": self.saturate,
            "STATE_BYTES": self.state_bytes,
            "In": self.cell if source is None else source,
            "Cell": cell,
            "Real": real,
            "Count": self.counter,
            "Out": self.result,
        }

    def scale(self, taps: int) -> float:
        """What a mean multiplies `taps` cells by, so that their sum is finite."""
        return 0.5 ** (taps - 1).bit_length() if self.kind is Kind.MEAN else 1

    def _of_none(self) -> Any:
        if self.kind in EXTREMES:
            return extreme_of_none(self.result, self.kind is Kind.SMALLEST)
        undefined = self.kind in (Kind.VARIANCE, Kind.QUANTILE) and self.result.kind in "fc"
        return np.nan if undefined else 0

    def packed(self, scale: float = 1, shrunk: float = 1) -> NDArray:
        """The `Reduction` struct."""
        fill = self.fill
        if self.cell == EXACT:
            fill = (*divmod(int(fill) % 2**128, 2**64)[::-1], float(fill))
        with np.errstate(over="ignore"):
            fields = [
                np.array(fill, EXACT) if self.cell == EXACT else np.array(fill).astype(self.cell),
                np.array(self._of_none(), self.result),
                *(np.array(n, self.real) for n in (self.parameter, scale, shrunk, self.taps)),
                np.array(self.padding, np.int32),
            ]
        return by_value(b"".join(f.tobytes() + bytes(-f.nbytes % _FIELD_BYTES) for f in fields))


def compared(dtype: DType) -> DType:
    """The type in which kernels compare cells of `dtype`."""
    return np.dtype({"?": "u1", "e": "f4"}.get(dtype.char, dtype.str))


def norm_type(real: DType, p: float) -> DType:
    """The root magnifies a sum's error by 1 / p, and float32 cannot hold every p."""
    return real if 1 <= p < 1e30 else _FLOAT64


def largest_magnitude(dtype: DType) -> float:
    if dtype.kind in "iu":
        return 2.0 ** (8 * dtype.itemsize - (dtype.kind == "i"))
    return 1 if dtype.kind == "b" else float(np.finfo(dtype).max)


def _summed(spec: PoolSpec, kind: Kind, x: DType, taps: int) -> DType:
    if spec.fill is None:
        return np.result_type(accumulator(spec.dtype), *[x] * (x.kind == "c"))
    if kind is Kind.VARIANCE and x.kind in "iu":  # rounding them would lose their differences
        return np.promote_types(spec.fill.dtype, x)
    if spec.saturate and kind is Kind.MEAN and x.kind in "biu" and spec.divisor is None:
        # Then float32 holds the sum, and its quotient is a tie only if the true one is.
        fill = float(spec.fill)
        if fill.is_integer() and max(largest_magnitude(x), abs(fill)) * taps < 2**23:
            return _FLOAT32
    return spec.fill.dtype


def of_pool(spec: PoolSpec, kind: Kind, x: DType) -> Reduction:
    axes = spec.geometry._axes
    taps = (
        math.prod(a.kernel for a in axes) if spec.footprint is None else int(spec.footprint.sum())
    )
    padding = _Padding.FILLED if spec.modes else _Padding(spec.count_include_pad)
    borders = padding is _Padding.NO_CELL and any(max(a.low, a.high) > 0 for a in axes)
    tally = spec.skip_nan or borders or not taps or any(a.overhang for a in axes)
    if kind in (*EXTREMES, Kind.QUANTILE):
        given = spec.dtype if spec.fill is None else spec.fill.dtype
        cell, real = compared(given), _FLOAT64
        if kind in EXTREMES and given == spec.dtype:  # the extreme of no cells is right already
            tally = spec.skip_nan
    else:
        cell = _summed(spec, kind, x, taps)
        real = real_dtype(cell)
        if kind is Kind.NORM:
            real = norm_type(real, spec.p)
            kind = Kind.MAGNITUDES if spec.p == 1 else kind
        if kind is not Kind.MEAN:  # a variance counts for itself
            tally = spec.skip_nan and kind is not Kind.VARIANCE
    parameters = {Kind.VARIANCE: spec.ddof, Kind.NORM: spec.p, Kind.QUANTILE: spec.q}
    return Reduction(
        kind,
        cell,
        real,
        spec.dtype,
        0 if spec.fill is None else spec.fill,
        spec.saturate,
        spec.skip_nan,
        tally,
        taps,
        parameters.get(kind, spec.divisor or 0),
        padding,
        kind in (Kind.MEAN, Kind.VARIANCE) and real == _FLOAT32 and not spec.saturate,
    )


def of_filter(spec: FilterSpec, cell: DType) -> Reduction:
    return Reduction(Kind.WEIGHTED, cell, _FLOAT32, spec.dtype, spec.fill, spec.saturate)
