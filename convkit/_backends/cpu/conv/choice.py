"""Which method solves a problem. The choice never depends on the thread count."""

import math
from collections.abc import Iterable
from typing import TypeVar

from convkit._args.conv import WINOGRAD_AXES, WINOGRAD_TAPS
from convkit._args.dtypes import DType
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import pieces, transforms
from convkit._backends.cpu.conv.direct import ByFilters, ByPixels
from convkit._backends.cpu.conv.method import Estimate, Method
from convkit._backends.cpu.conv.planes import LanewisePlanes, Planes
from convkit._backends.cpu.conv.problem import CHANNEL, GROUP, ConvAxis, Problem
from convkit._backends.cpu.conv.strips import LanewiseStrips, Strips
from convkit._backends.cpu.conv.winograd import WinogradMethod
from convkit._backends.specs import ConvSpec
from convkit._ext.core.cache import Cached

_Estimate = TypeVar("_Estimate", bound=Estimate)
# With more filters in a group, sharing loads between them always wins.
_MOST_STRIP_FILTERS = 4


def algorithm_of(spec: ConvSpec, *operands: DType) -> str:
    """Integers are often summed as floats, but transformed only on request."""
    whole = all(dtype.kind in "biu" for dtype in operands)
    return "direct" if whole and spec.algorithm == "auto" else spec.algorithm


def _why_not_whole(axes: list[ConvAxis]) -> str | None:
    if any(axis.stride > 1 for axis in axes):
        return "it needs stride 1"
    if not 1 <= len(axes) <= WINOGRAD_AXES or max(axis.taps for axis in axes) > WINOGRAD_TAPS:
        return f"it needs 2 to {WINOGRAD_TAPS} taps on 1 to {WINOGRAD_AXES} axes"
    return None


def _why_not_in_pieces(axes: list[ConvAxis]) -> str | None:
    if not 1 <= len(axes) <= WINOGRAD_AXES:
        return f"it needs 2 or more taps on 1 to {WINOGRAD_AXES} axes"
    if any(axis.stride >= axis.taps for axis in axes):
        return "the stride leaves no windows that share a cell"
    if any(axis.stride > 1 and axis.dilation > 1 for axis in axes):
        return "a dilated axis needs stride 1"
    if math.prod(map(pieces.count, axes)) > transforms.MOST_PIECES:
        return f"the kernel would make more than {transforms.MOST_PIECES} pieces"
    return None


def why_not_winograd(problem: Problem, algorithm: str, in_pieces: bool = False) -> str | None:
    """None if Winograd's transforms may be used, by a method that can work `in_pieces` or not."""
    axes = [problem.axes[a] for a in transforms.tapped_axes(problem)]
    if algorithm == "direct" or problem.local:
        return "algorithm='direct' was asked for"
    why_not = _why_not_in_pieces if in_pieces and algorithm == "auto" else _why_not_whole
    if obstacle := why_not(axes):
        return obstacle
    if any(axis.dilation >= max(axis.windows, 2) for axis in axes):
        return "the dilation leaves no windows that share a cell"
    few = min(problem.axes[CHANNEL].taps, problem.bank) < transforms.FEWEST_CHANNELS
    if few and algorithm == "auto":
        return f"a group has fewer than {transforms.FEWEST_CHANNELS} channels or filters"
    return None


def only_forced(kinds: list[type[_Estimate]]) -> list[type[_Estimate]]:
    """The method that `machine` names, if it is among these; else all of them."""
    return [kind for kind in kinds if kind.__name__ == machine.current.method] or kinds


def direct_methods(problem: Problem, prepared: bool) -> list[Method]:
    kinds: list[type[Method]] = [ByPixels]
    if not problem.local:
        kinds.append(ByFilters)
        forced = machine.current.method
        if problem.terms <= machine.current.chunk_terms:
            few = problem.filters <= _MOST_STRIP_FILTERS
            if few or forced:
                kinds.append(Strips)
            if (few and problem.axes[GROUP].windows > 1) or forced:
                kinds.append(LanewiseStrips)
            if few or forced:
                kinds += [kind for kind in (Planes, LanewisePlanes) if kind.serves(problem)]
    return [kind(problem, prepared) for kind in only_forced(kinds)]


def winograd_methods(problem: Problem, prepared: bool, algorithm: str) -> list[Method]:
    if why_not_winograd(problem, algorithm, in_pieces=True):
        return []
    methods = (WinogradMethod(problem, prepared, n) for n in transforms.point_choices(problem))
    return [method for method in methods if method.is_sound]


def cheapest(methods: Iterable[_Estimate]) -> _Estimate | None:
    """None if no method's smallest box fits in the scratch."""
    best: _Estimate | None = None
    least = math.inf
    for method in sorted(methods, key=lambda method: method.floor):
        if (best is None or method.may_beat(best)) and method.choice().cycles < least:
            best, least = method, method.choice().cycles
    return best


@Cached
def choose(problem: Problem, prepared: bool, algorithm: str) -> Method:
    """For a `typical` problem."""
    fast = winograd_methods(problem, prepared, algorithm)
    forced = algorithm == "winograd" or machine.current.method == WinogradMethod.__name__
    if forced and (best := cheapest(fast)):
        return best
    plain = direct_methods(problem, prepared)
    return cheapest(fast + plain) or plain[0]
