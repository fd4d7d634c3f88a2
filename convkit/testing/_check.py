"""`check`: run cases, judge the answers, and report the smallest failure."""

import copy
import random
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit import reference
from convkit._args import basic
from convkit._args.dtypes import NDArray
from convkit._backends.operations import OPERATIONS, VAR_POOL
from convkit.testing import _cases
from convkit.testing._cases import Case
from convkit.testing._choices import Choices, Record, shrink

_RTOL = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-13}


class _Expected(NamedTuple):
    case: Case
    arrays: tuple[NDArray, ...]
    atol: float


class _Fault(NamedTuple):
    reason: str
    test: str  # code that fails for the same reason
    error: Exception | None = None


def _call(function: Callable[..., Any], case: Case) -> tuple[Any, Case]:
    """The result, and the copy of the arguments that the function was given."""
    given = copy.deepcopy(case)
    return function(*given.positional.values(), **given.keywords), given


def _several(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _arrays_in(argument: Any) -> list[NDArray]:
    """The argument itself, or the kernels that it holds."""
    return [each for each in _several(argument) if isinstance(each, np.ndarray)]


def _expect(name: str, case: Case, rtol: float | None) -> _Expected:
    function = getattr(reference, name)
    arrays = _several(_call(function, case)[0])
    if rtol is None:
        inexact = arrays[0].dtype.kind in "fc" and not OPERATIONS[name].exact
        rtol = _RTOL[np.finfo(arrays[0].dtype).dtype.name] if inexact else 0
    if not rtol:
        return _Expected(case, arrays, 0)

    # Rounding follows the terms of a sum, which may be far larger than the sum.
    def magnitude(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(magnitude, value))
        return abs(value).astype(value.dtype) if isinstance(value, np.ndarray) else value

    def magnitudes(arguments: dict[str, Any]) -> dict[str, Any]:
        return {k: v if k == "indices" else magnitude(v) for k, v in arguments.items()}

    if OPERATIONS[name] is VAR_POOL:
        sizes = np.append(abs(case.positional["x"]), case.keywords.get("fill_value", 0)) ** 2.0
    else:
        sizes = abs(_several(_call(function, Case(*map(magnitudes, case)))[0])[0])
    return _Expected(case, arrays, rtol * float(sizes[np.isfinite(sizes)].max(initial=0)))


def _compare(got: Any, want: NDArray, atol: float, label: str, wanted: str) -> _Fault | None:
    test = f"np.testing.assert_allclose({label}, {wanted}, rtol=0, atol={atol:.3g})"
    got = np.asarray(got)
    if got.shape != want.shape:
        test = f"assert np.shape({label}) == {wanted}.shape"
        return _Fault(f"{label} has shape {got.shape}, but should have {want.shape}.", test)
    if got.dtype.kind not in "biufc":
        return _Fault(f"{label} has dtype {got.dtype}, but should hold numbers.", test)
    right = np.isclose(got, want, rtol=0, atol=atol) if atol else got == want
    right |= np.isnan(got) & np.isnan(want)
    if right.all():
        return None
    first = tuple(np.argwhere(~right)[0].tolist())
    return _Fault(
        f"{label}{list(first)} is {got[first]}, but should be {want[first]}; "
        f"{np.count_nonzero(~right)} of {want.size} values are wrong.",
        test,
    )


def _judge(candidate: Callable[..., Any], expected: _Expected) -> _Fault | None:
    """What is wrong with the candidate's answer. Lets `NotImplementedError` through."""
    case, arrays, atol = expected
    try:
        result, given = _call(candidate, case)
    except NotImplementedError:
        raise
    except Exception as error:
        return _Fault(f"It raised {type(error).__name__}: {error}", "", error)
    if len(arrays) == 1:
        fault = _compare(result, arrays[0], atol, "got", "want")
    elif isinstance(result, tuple | list) and len(result) == 2:
        fault = _compare(result[0], arrays[0], atol, "got[0]", "want[0]")
        fault = fault or _compare(result[1], arrays[1], 0, "got[1]", "want[1]")
    else:
        fault = _Fault("It should return values and indices.", "assert isinstance(got, tuple)")
    if "out" in case.keywords:
        fault = fault or _compare(given.keywords["out"], arrays[0], atol, "out", "want")
    after = {**given.positional, **given.keywords}
    for key, value in {**case.positional, **case.keywords}.items():
        if key == "out" or not _arrays_in(value):
            continue
        pairs = zip(_arrays_in(value), _arrays_in(after[key]))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            test = f"np.testing.assert_equal({key}, {_literal(value)})"
            fault = fault or _Fault(f"It changed its input {key}.", test)
    return fault


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"np.array({str(value.tolist()).replace('nan', 'np.nan')}, {value.dtype.name!r})"
    if _arrays_in(value):
        return f"({', '.join(map(_literal, value))},)"
    return repr(value)


def _code(name: str, case: Case, fault: _Fault) -> str:
    """A script that fails as the case did."""
    lines = ["import numpy as np", "import convkit as ck", ""]
    arguments = []
    for key, value in {**case.positional, **case.keywords}.items():
        text = _literal(value)
        if _arrays_in(value):
            lines.append(f"{key} = {text}")
            text = key
        arguments.append(text if key in case.positional else f"{key}={text}")
    call = ", ".join(arguments)
    lines += [
        f"want = ck.reference.{name}({call.replace('out=out', 'out=out.copy()')})",
        f"got = candidate({call})",
        fault.test,
    ]
    return "\n".join(lines).rstrip()


def _listed(value: Any) -> list[Any]:
    return list(value) if basic.is_sequence(value) or isinstance(value, set) else [value]


def check(
    name: str,
    candidate: Callable[..., Any],
    *,
    ranks: Sequence[int] = (1, 2, 3),
    dtypes: Sequence[Any] = ("float32",),
    options: Sequence[str] = (),
    rtol: float | None = None,
    examples: int = 200,
    seed: int = 0,
) -> None:
    """Hold `candidate` to the function `name` of `convkit.reference`, on generated cases.

    Parameters
    ----------
    name : str
        Any array function of convkit, such as "conv" or "max_pool".
    candidate : callable
        Called as that function would be, with NumPy arrays. Images have one batch and one channel
        axis. Where the function takes them, `stride`, `padding` (pairs) and `dilation` come by
        keyword, with an entry for each axis. It raises `NotImplementedError` to skip a case.
    ranks : sequence of int, default (1, 2, 3)
        The numbers of spatial axes to try. `vol2col` and `col2vol` always get three.
    dtypes : sequence of dtype, default ("float32",)
    options : sequence of str
        Other keywords to vary and pass, such as "groups", "layout", "bias" or "ceil_mode". The
        name "any_padding" passes nothing, but adds negative pads, and pooling windows that hold
        no input cell. "footprint" adds a pool's bool `kernel_size`, and "axis_modes" a
        `padding_mode` for each axis. With "skip_nan", some cells of `x` are NaN.
    rtol : float, optional
        The error allowed, as a share of the largest result on the operands' absolute values; in
        a variance, of the largest square. By default 1e-3, 1e-5 and 1e-13 for float16, float32
        and float64; 0 for integers and for functions that do no arithmetic. The result's dtype is
        not checked.
    examples : int, default 200
    seed : int, default 0
        The same seed gives the same cases.

    Raises
    ------
    AssertionError
        If the candidate gives a wrong answer, changes an input, raises anything else or skips
        every case. The message holds the smallest failing case found, as code to paste.

    Examples
    --------
    >>> import numpy as np, convkit as ck
    >>> ck.testing.check("pad", np.pad, options=["mode"])
    """
    __tracebackhide__ = True
    name = basic.choice(name, "name", _cases.FUNCTIONS)
    if not callable(candidate):
        raise TypeError(f"candidate must be a function, but got {candidate!r}.")
    known = _cases.options_of(name)
    chosen = [basic.choice(option, "options", known) for option in _listed(options)]
    spatial = sorted(basic.spatial_rank(n, "ranks") for n in basic.integers(ranks, "ranks"))
    types = [np.dtype(each) for each in _listed(dtypes)]
    if not spatial or not types:
        raise ValueError(
            f"ranks={ranks!r} with dtypes={dtypes!r} leaves no case. Give one of each."
        )
    if any(each.kind not in "biufc" for each in types):
        raise TypeError(f"dtypes={dtypes!r} must hold numeric types only.")
    if rtol is not None and not 0 <= rtol < np.inf:
        raise ValueError(f"rtol must be finite and at least 0, but got {rtol!r}.")
    examples = basic.integer(examples, "examples", 1)
    rng = random.Random(basic.integer(seed, "seed"))

    def prepare(choices: Choices) -> _Expected | None:
        try:
            return _expect(name, _cases.build(name, choices, spatial, types, chosen), rtol)
        except ValueError:  # choices that do not go together
            return None

    smallest: list[tuple[Case, _Fault]] = []

    def fails(choices: Choices, expected: _Expected) -> Record | None:
        fault = _judge(candidate, expected)
        if fault is None:
            return None
        smallest[:] = [(expected.case, fault)]
        return choices.made

    def still_fails(record: Record) -> Record | None:
        choices = Choices(record)
        expected = prepare(choices)
        try:
            return fails(choices, expected) if expected else None
        except NotImplementedError:
            return None

    tried = skipped = 0
    for _ in range(100 * examples):
        choices = Choices({}, rng)
        expected = prepare(choices)
        if expected is None:
            continue
        tried += 1
        try:
            record = fails(choices, expected)
        except NotImplementedError:
            record, skipped = None, skipped + 1
        if record:
            shrink(record, still_fails)
            case, fault = smallest[0]
            raise AssertionError(
                f"The candidate for {name} is wrong. {fault.reason}\n"
                f"The smallest failing case found, with your function as `candidate`:\n\n"
                + textwrap.indent(_code(name, case, fault), "    ")
            ) from fault.error
        if tried == examples:
            break
    if skipped == tried:
        raise AssertionError(
            f"The candidate for {name} skipped all {tried} cases by raising NotImplementedError, "
            "so nothing was checked. Choose ranks, dtypes and options that it supports."
        )
