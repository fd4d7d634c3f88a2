"""`check`: run cases until enough have passed, and shrink the first that fails."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from convkit._args import basic
from convkit.testing import _request, _sizes
from convkit.testing._cases import Case
from convkit.testing._choices import VALUE_CHOICES, Choices, Dealer, Record, shrink
from convkit.testing._families import build
from convkit.testing._judge import Fault, judge
from convkit.testing._report import CALL_ARGUMENTS, report
from convkit.testing._request import LAYERS, USUAL_RANKS, Request

_DRAWS_FOR_A_FIRST_CASE, _LEAST_DRAWS = 500, 20
_TOO_TIGHT = "The cases that fixed leaves are too large or too few. Pin less, or smaller sizes."
_EARLY = 30  # cases, which keep to common sizes
_REPEAT_EVERY = 20
# In the units of `Case.effort`: what a draw costs, what an example may, and what shrinking may.
# They bound the time, and unlike a clock they give the same cases on every machine.
_DRAW_EFFORT, _EXAMPLE_EFFORT, _SHRINKING_EFFORT = 700, 15_000, 3_000_000


def _call(
    candidate: Callable[..., Any], name: str, positional: Sequence[str], given: dict[str, Any]
) -> Any:
    def apply(function: Callable[..., Any], keys: Sequence[str]) -> Any:
        keywords = {key: given[key] for key in keys if key not in positional}
        return function(*(given[key] for key in keys if key in positional), **keywords)

    if name not in LAYERS:
        return apply(candidate, list(given))
    layer = apply(candidate, [key for key in given if key not in CALL_ARGUMENTS])
    layer(np.ones_like(given["x"]))  # A layer must keep nothing from its last call.
    return apply(layer, [key for key in given if key in CALL_ARGUMENTS])


def _draws(request: Request, seed: int) -> Iterator[tuple[Record, Case | Exception]]:
    """Endless sets of choices, each with its case or with the reason that it has none."""
    dealer = Dealer(seed)
    last: Record = {}
    for number in itertools.count(1):
        if number % _REPEAT_EVERY:
            choices = Choices({}, dealer, _sizes.wishes(dealer, request, number > _EARLY))
        else:  # The same shapes with other values, for a kernel that keeps things between calls.
            choices = Choices(
                {key: last[key] for key in last if key[0] not in VALUE_CHOICES}, dealer
            )
        last = choices.made
        try:
            yield last, build(request, choices)
        except (ValueError, TypeError) as refusal:
            yield last, refusal


def _check_pins(request: Request, fixed: Any) -> None:
    """Refuse, before the candidate is called, a request that leaves some type no case."""
    for dtype in request.dtypes:
        refusals = []
        draws = _draws(dataclasses.replace(request, dtypes=[dtype]), 0)
        for _, case in itertools.islice(draws, _DRAWS_FOR_A_FIRST_CASE):
            if isinstance(case, Case):
                _ = case.answer  # It refuses a type that the function does not take.
                break
            refusals.append((type(case), str(case)))
        else:
            kind, usual = max(refusals, key=refusals.count)
            raise kind(f"fixed={fixed!r} leaves no case for {dtype}. {usual}" if fixed else usual)


def _smallest(
    request: Request, record: Record, first: tuple[Case, Fault], run: Callable[[Case], Fault | None]
) -> tuple[Case, Fault]:
    smallest, effort = first, 0.0

    def still_fails(record: Record) -> Record | None:
        nonlocal smallest, effort
        if effort > _SHRINKING_EFFORT:
            return None
        choices = Choices(record)
        try:
            case = build(request, choices)
        except (ValueError, TypeError):
            return None
        effort += case.effort
        try:
            fault = run(case)
        except NotImplementedError:
            return None
        smallest = (case, fault) if fault else smallest
        return choices.made if fault else None

    shrink(record, still_fails)
    return smallest


def _run_cases(
    request: Request, run: Callable[[Case], Fault | None], examples: int, seed: int, pinned: bool
) -> tuple[int, int]:
    """How many cases passed, and how many were skipped. The first to fail raises."""
    __tracebackhide__ = True
    ran = skipped = 0
    used = wasted = 0.0
    allowed = _EXAMPLE_EFFORT * max(examples, 100)
    for drawn, (record, case) in enumerate(_draws(request, seed)):
        if wasted > allowed and drawn >= _LEAST_DRAWS and ran + skipped:
            break
        if not isinstance(case, Case):
            wasted += _DRAW_EFFORT
            continue
        try:
            fault = run(case)
        except NotImplementedError:
            skipped, wasted = skipped + 1, wasted + _DRAW_EFFORT + case.effort * case.prepaid
            continue
        if fault:
            case, fault = _smallest(request, record, (case, fault), run)
            raise AssertionError(report(request.name, case, fault)) from fault.error
        ran, used = ran + 1, used + case.effort
        # Pins can make every case as costly as hundreds. More is spent to spare the warning.
        if ran == examples or (pinned and used > allowed * (1 if 10 * ran >= examples else 4)):
            break
    return ran, skipped


def check(
    name: str,
    candidate: Callable[..., Any],
    *,
    ranks: Sequence[int] = USUAL_RANKS,
    dtypes: Sequence[Any] = ("float32",),
    options: Sequence[str] = (),
    rtol: float | None = None,
    examples: int = 200,
    seed: int = 0,
    fixed: Mapping[str, Any] | None = None,
) -> None:
    """Hold `candidate` to the function `name` of `convkit.reference`, on generated cases.

    Parameters
    ----------
    name : str
        Any array function of convkit, such as "conv" or "max_pool", or a prepared layer.
    candidate : callable
        Called as that function would be, with NumPy arrays. Images have one batch and one channel
        axis. Where the function takes them, `stride`, `padding` (pairs) and `dilation` come by
        keyword, with an entry for each axis. It raises `NotImplementedError` to skip a case, and
        then gets another.
    ranks : sequence of int, default (1, 2, 3)
        The numbers of spatial axes to try, of those that `fixed` allows. `vol2col` and `col2vol`
        always get three.
    dtypes : sequence of dtype, default ("float32",)
    options : sequence of str
        Other keywords to vary and pass, such as "groups", "layout", "bias" or "ceil_mode"; and the
        forms of argument that are otherwise never passed: "nan", "extremes", "views",
        "any_padding", "axis_modes" and "footprint".
    rtol : float, optional
        The error allowed, as a share of the largest result on the operands' absolute values, or
        of the product of their largest cells. By default 1e-3, 1e-5 and 1e-13 for float16, float32
        and float64; 0 for integers and for functions that do no arithmetic. The result's dtype is
        not checked.
    examples : int, default 200
        How many cases to run. Fewer run where `fixed` makes them slow, or the candidate skips most.
    seed : int, default 0
        The same seed gives the same cases.
    fixed : dict, optional
        What every case has, for a kernel that serves one kind of shape: `kernel_size`,
        `spatial_shape`, `batch`, `channels`, `filters`, or any keyword of the function.

    Raises
    ------
    AssertionError
        If the candidate gives a wrong answer, changes an input, raises anything else or skips
        every case. The message holds the smallest failing case found, as code to paste.

    Warns
    -----
    UserWarning
        If fewer than a tenth of `examples` ran.

    Examples
    --------
    >>> import numpy as np, convkit as ck
    >>> ck.testing.check("pad", np.pad, options=["mode"])
    >>> def pointwise(x, w, **window):
    ...     return np.einsum("nihw,oi->nohw", x, w[:, :, 0, 0])
    >>> ck.testing.check("conv", pointwise, fixed=dict(kernel_size=(1, 1), stride=1, padding=0))
    """
    __tracebackhide__ = True
    request = _request.parse(name, ranks, dtypes, options, fixed)
    if not callable(candidate):
        raise TypeError(f"candidate must be a function, but got {candidate!r}.")
    if rtol is not None and not 0 <= rtol < np.inf:
        raise ValueError(f"rtol must be finite and at least 0, but got {rtol!r}.")
    examples, seed = basic.integer(examples, "examples", 1), basic.integer(seed, "seed")
    _check_pins(request, fixed)

    def run(case: Case) -> Fault | None:
        call = functools.partial(_call, candidate, request.name, list(case.positional))
        return judge(call, case, rtol)

    ran, skipped = _run_cases(request, run, examples, seed, pinned=bool(fixed))
    advice = "Pin what it needs with fixed, and choose ranks, dtypes and options that it supports."
    if not ran:
        more = f", and {skipped - examples} more in their place" if skipped > examples else ""
        raise AssertionError(
            f"The candidate for {request.name} skipped all {min(skipped, examples)} cases{more}, "
            f"by raising NotImplementedError, so nothing was checked. {advice}"
        )
    if 10 * ran < examples:
        cause = f"It skipped {skipped} cases. {advice}" if skipped else _TOO_TIGHT
        warnings.warn(
            f"The candidate for {request.name} ran only {ran} of the {examples} examples. {cause}",
            stacklevel=2,
        )
