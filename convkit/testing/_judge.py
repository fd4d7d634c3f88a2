"""Call the candidate on a case, and say what is wrong with its answer."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convkit._args.dtypes import NDArray, accumulator
from convkit._backends.operations import AVG_POOL, OPERATIONS, VAR_POOL
from convkit._backends.specs import ConvSpec, FilterSpec
from convkit.reference._arrays import saturated
from convkit.testing._cases import Case
from convkit.testing._operands import GAP, Operand

_RTOL = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-13}


class Fault(NamedTuple):
    reason: str
    test: str  # code that fails for the same reason
    error: Exception | None = None


def _wide(array: NDArray) -> NDArray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _largest(array: NDArray) -> float:
    sizes = abs(_wide(array))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _operands(value: Any) -> list[Operand]:
    """The argument itself, or the kernels that it holds."""
    held = value if isinstance(value, tuple) else (value,)
    return [each for each in held if isinstance(each, Operand)]


class _Tolerance:
    """How far a right answer may lie from the reference's."""

    def __init__(self, case: Case, rtol: float | None) -> None:
        self.case, self.operation = case, OPERATIONS[case.function]
        self.want = case.answer[0]
        self.data = [case.positional[name].values for name in self.operation.data]
        self.rounded = bool(case.keywords.get("saturate")) and rtol is None
        self.rtol = self._usual() if rtol is None else rtol

    def _factors(self) -> list[NDArray]:
        """The arrays whose cells are multiplied together."""
        given = self.case.positional
        weights = [given[name] for name in ("w", "kernel") if name in given]
        data = self.data if self.operation.spec is ConvSpec else self.data[:1]
        return data + [operand.values for operand in (*weights, *given.get("kernels", ()))]

    def _is_exact(self) -> bool:
        """Whether a saturated result comes from integers alone, so that no rounding can tip it."""
        keywords = self.case.keywords
        numbers = (keywords.get("fill_value", 0), keywords.get("divisor") or 1)
        if any(a.dtype.kind == "f" for a in self._factors()) or any(n % 1 for n in numbers):
            return False
        mean = self.operation is AVG_POOL and _largest(self.data[0]) <= 2**32
        return mean or self.operation.spec is FilterSpec

    def _usual(self) -> float:
        dtype = self.want.dtype
        if self.rounded and not self._is_exact():
            dtype = np.result_type(*self._factors(), np.float32)
        if self.operation.exact or dtype.kind not in "fc":
            return 0
        # The roundings of a very long sum, taken in a bad order, outgrow the usual bound.
        drift = float(np.finfo(accumulator(dtype)).eps) * math.sqrt(self.case.terms)
        return max(_RTOL[np.finfo(dtype).dtype.name], drift)

    def _sums(self, arguments: dict[str, Any] | None = None) -> NDArray:
        """The reference's sums before anything rounds, clips or bends them."""
        plain = {"dtype": None, "saturate": False, "activation": None, "return_indices": False}
        if not self.case.keywords.get("accumulate"):
            plain["out"] = None
        changes: dict[str, Any] = {key: plain[key] for key in plain if key in self.case.keywords}
        if self.rounded:
            changes["dtype"] = "float64"
        return self.case.reference(arguments, **changes)

    def _spread(self) -> float:
        """A variance may lose as many digits as its cells share, but not twice as many."""
        cells = _wide(self.data[0]).ravel()
        if self.case.keywords.get("padding_mode") is not None:
            cells = np.append(cells, self.case.keywords.get("fill_value", 0))
        cells = cells[np.isfinite(cells)]
        largest = _largest(cells)
        return largest * min(largest, max(2 * _largest(cells - cells[:1]), self.rtol * largest))

    @functools.cached_property
    def least(self) -> float:
        """A part of `atol` that needs no second call of the reference."""
        if self.operation is VAR_POOL:
            return self.rtol * self._spread()
        # A transform's error follows the largest cell and weight, even if they never meet.
        scale = math.prod(map(_largest, self._factors()))
        if self.want.dtype.kind not in "fc":
            return self.rtol * scale
        return max(self.rtol * max(scale, _largest(self.want)), self._underflow())

    def _underflow(self) -> float:
        return float(np.finfo(self.want.dtype).smallest_subnormal) if self.rtol else 0

    @functools.cached_property
    def atol(self) -> float:
        """Rounding follows the terms of a sum, which may be far larger than the sum."""
        if not self.rtol or self.operation is VAR_POOL:
            return self.least
        choosers = [self.case.positional.get(name) for name in ("kernel_size", "indices")]

        def sizes(operand: Operand) -> NDArray:
            if operand in choosers:
                return operand.values
            return np.nan_to_num(abs(_wide(operand.values)), nan=0, posinf=0)

        arguments = self.case.arguments(sizes)
        if arguments.get("fill_value") is not None:
            arguments["fill_value"] = abs(arguments["fill_value"])
        return max(self.least, self.rtol * _largest(self._sums(arguments)))

    @functools.cached_property
    def ends(self) -> list[NDArray]:
        """The least and the most that a saturated result may be: a sum may cross a tie."""
        sums = self._sums()
        return [saturated(sums + side * self.atol, self.want.dtype) for side in (-1, 1)]

    def allows(self, got: NDArray) -> NDArray:
        """Which cells of `got` are right."""
        right = _equal(got, self.want)
        if not self.rtol or right.all():
            return right
        if self.rounded:
            return right | ((self.ends[0] <= got) & (got <= self.ends[1]))
        errors = abs(_wide(got) - _wide(self.want))
        right |= errors <= self.least
        return right if right.all() else right | (errors <= self.atol)

    def test(self, label: str, wanted: str, cell: tuple[int, ...]) -> str:
        """Code that fails on the wrong `cell`, and on no right answer."""
        if not self.rtol:
            return _exact_test(self.want, label, wanted)
        if self.rounded:
            return f"assert {self.ends[0][cell]} <= {label}{list(cell)} <= {self.ends[1][cell]}"
        return f"np.testing.assert_allclose({label}, {wanted}, rtol=0, atol={self.atol:.3g})"


def _equal(got: NDArray, want: NDArray) -> NDArray:
    if want.dtype.kind in "iu" and got.dtype.kind in "fc":
        return (got == want) & (got.real.astype(want.dtype) == want)  # `==` alone rounds `want`.
    return (got == want) | (np.isnan(got) & np.isnan(want))


def _exact_test(want: NDArray, label: str, wanted: str) -> str:
    if want.dtype.kind in "iu":
        return f"assert np.asarray({label}).tolist() == {wanted}.tolist()"
    return f"np.testing.assert_array_equal({label}, {wanted})"


@np.errstate(all="ignore")
def _compare(
    got: Any, want: NDArray, label: str, wanted: str, tolerance: _Tolerance | None = None
) -> Fault | None:
    got = np.asarray(got)
    if got.shape != want.shape:
        test = f"assert np.shape({label}) == {wanted}.shape"
        return Fault(f"{label} has shape {got.shape}, but should have {want.shape}.", test)
    if got.dtype.kind not in "biufc":
        test = f"assert np.asarray({label}).dtype.kind in 'biufc'"
        return Fault(f"{label} has dtype {got.dtype}, but should hold numbers.", test)
    right = tolerance.allows(got) if tolerance else _equal(got, want)
    if right.all():
        return None
    first = tuple(np.argwhere(~right)[0].tolist())
    return Fault(
        f"{label}{list(first)} is {got[first]}, but should be {want[first]}; "
        f"{np.count_nonzero(~right)} of {want.size} values are wrong.",
        tolerance.test(label, wanted, first) if tolerance else _exact_test(want, label, wanted),
    )


def _harm(case: Case, given: dict[str, Any]) -> Fault | None:
    """Any write to an input, or to the gaps between the cells of `out`."""
    out = case.keywords.get("out")
    for key, value in (case.positional | case.keywords).items():
        after = given[key] if isinstance(value, tuple) else (given[key],)
        for index, (operand, array) in enumerate(zip(_operands(value), after)):
            if operand is not out and not np.array_equal(operand.values, array, equal_nan=True):
                name = f"{key}[{index}]" if isinstance(value, tuple) else key
                test = f"np.testing.assert_array_equal({name}, {operand.code()})"
                return Fault(f"It changed its input {key}.", test)
    if out is not None and (whole := given["out"].base) is not None:
        given["out"][...] = GAP
        if (whole != whole.dtype.type(GAP)).any():
            test = f"out[...] = {GAP}\nassert (out.base == out.dtype.type({GAP})).all()"
            return Fault("It wrote between the cells of out.", test)
    return None


def judge(call: Callable[[dict[str, Any]], Any], case: Case, rtol: float | None) -> Fault | None:
    """What is wrong with `call(arguments)`. It lets `NotImplementedError` through."""
    given = case.arguments(Operand.fresh)
    try:
        result = call(given)
    except NotImplementedError:
        raise
    except Exception as error:
        return Fault(f"It raised {type(error).__name__}: {error}", "", error)
    tolerance, (want, *indices) = _Tolerance(case, rtol), case.answer
    if not indices:
        fault = _compare(result, want, "got", "want", tolerance)
    elif isinstance(result, tuple | list) and len(result) == 2:
        fault = _compare(result[0], want, "got[0]", "want[0]", tolerance)
        fault = fault or _compare(result[1], indices[0], "got[1]", "want[1]")
    else:
        fault = Fault("It should return values and indices.", "assert isinstance(got, tuple)")
    if given.get("out") is not None:
        wanted = "want[0]" if indices else "want"
        fault = fault or _compare(given["out"], want, "out", wanted, tolerance)
    return fault or _harm(case, given)
