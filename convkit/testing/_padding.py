"""`check_padding`."""

import itertools
from collections.abc import Callable
from typing import Any

from convkit._args.basic import choice
from convkit._args.padding import PADDING_NAMES
from convkit.geometry._rules import named_pads, span_of, window_count

# The last length is the first that float32 cannot hold.
_LENGTHS = (*range(1, 25), 223, 224, 1000, 2**24 + 1)


def check_padding(candidate: Callable[[int, int, int, int], Any], name: str) -> None:
    """Hold ``candidate(n, k, s, d) -> (low, high)`` to the padding rule `name`.

    The arguments are the input length, kernel size, stride and dilation. Every small combination
    is tried, the smallest first, and then a few long inputs. The candidate raises
    `NotImplementedError` to skip one.

    Raises
    ------
    AssertionError
        If the candidate gives other pads, raises anything else or skips every case.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.testing.check_padding(lambda n, k, s, d: (d * (k - 1), 0), "causal")
    """
    __tracebackhide__ = True
    name = choice(name, "name", PADDING_NAMES)
    if not callable(candidate):
        raise TypeError(f"candidate must be a function, but got {candidate!r}.")
    checked = False
    for case in sorted(itertools.product(_LENGTHS, range(1, 9), range(1, 7), range(1, 5)), key=sum):
        n, k, s, d = case
        want = named_pads(name, n, span_of(k, d), s)
        if not window_count(n, span_of(k, d), s, *want):
            continue
        cause = None
        try:
            got = tuple(candidate(n, k, s, d))
            reason = "" if got == want else f"gives {got}"
        except NotImplementedError:
            continue
        except Exception as error:
            cause, reason = error, f"raised {type(error).__name__}: {error}"
        if reason:
            raise AssertionError(
                f"For n={n}, k={k}, s={s}, d={d}, padding {name!r} is {want}, but the candidate "
                f"{reason}.\nThe smallest failing case, with your function as `candidate`:\n\n"
                f"    assert tuple(candidate{case}) == {want}"
            ) from cause
        checked = True
    if not checked:
        raise AssertionError(
            "The candidate skipped every case by raising NotImplementedError, so nothing was "
            "checked."
        )
