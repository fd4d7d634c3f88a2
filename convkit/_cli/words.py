"""Regroup the words of ``convkit explain``, so that argparse finds one value for each option.

The shell splits ``(3, 3)`` in two, and only their order says whether the numbers after ``-k 3``
belong to the kernel or to the shape: the first that no option needs are the shape.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

_SIZE_OPTIONS = {"-k": "--kernel-size", "-s": "--stride", "-d": "--dilation", "-p": "--padding"}
_OTHER_OPTIONS = ("--ceil-mode", "--then", "--json", "--plot")
_SEPARATORS = tuple(",xX×")
_OPTION = re.compile(r"(--[\w-]+|-[a-zA-Z])(?:=(.*)|(.+))?", re.DOTALL)
_ADVICE = "Put the shape first, or join each size, as in 3x3."
_ONE_AXIS = re.compile(r"[-\d:]+")
_NUMERIC = re.compile(r"\d")
_PASTED = re.compile(r"[(\[×]|\d\s+\d")


def _abbreviates(name: str, option: str) -> bool:
    """Whether `name` starts `option`, and no other."""
    return name not in ("--", "--p") and name.startswith("--") and option.startswith(name)


def _runs(words: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each option, in a spelling that argparse knows, and the words up to the next one."""
    head: list[str] = []
    tail: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            tail += rest
        elif head and not head[1:] and _abbreviates(head[0], "--plot"):
            head.append(word)
        elif option := _OPTION.fullmatch(word):
            yield head, tail
            name, value = option[1].replace("_", "-"), option[2] or option[3]
            head, tail = [name + word[len(name) :]], []
            for short, long in _SIZE_OPTIONS.items():
                if name == short or _abbreviates(name, long):
                    head, tail = [short], [] if word == option[1] else [value or ""]
        else:
            tail.append(word)
    yield head, tail


def _values(words: Sequence[str]) -> list[list[str]]:
    """Group the words that an open bracket or a separator ties together."""
    values: list[list[str]] = []
    for word in words:
        before = "".join(values[-1]) if values else ""
        is_open = sum(map(before.count, "([")) > sum(map(before.count, ")]"))
        if before and (is_open or before.endswith(_SEPARATORS) or word.startswith(_SEPARATORS)):
            values[-1].append(word)
        else:
            values.append([word])
    return values


def regrouped(words: Sequence[str]) -> list[str]:
    """The `words` that follow ``explain``, with each size in one word."""
    runs = list(_runs(words))
    if any(head == ["-h"] or _abbreviates(head[0], "--help") for head, _ in runs[1:]):
        return ["--help"]
    result: list[str] = []
    shape: list[str] = []
    doubtful = False  # whether the shape may have been meant for the option before it
    for head, tail in runs:
        groups = _values(tail)
        values = [" ".join(group) for group in groups]
        numbers = False
        if head and head[0] in _SIZE_OPTIONS and values:
            numbers = all(map(_ONE_AXIS.fullmatch, values[:2]))
            sizes = len(list(itertools.takewhile(_NUMERIC.search, values)))
            taken = max(sizes, 1) if shape and not doubtful else 1
            head = [f"{head[0]}={','.join(values[:taken])}"]
            groups, values = groups[taken:], values[taken:]
        elif head and not any(_abbreviates(head[0].split("=")[0], o) for o in _OTHER_OPTIONS):
            result += head + values  # argparse says what is wrong with this option
            continue
        if values and not _NUMERIC.search(values[0]) and (shape or values[1:]):
            raise ValueError(
                f"{values[0]!r} is no size. Options start with --, as --then does, and "
                "--ceil-mode takes no value."
            )
        if values and shape:
            raise ValueError(
                f"{' '.join(values)!r} is left over, since the shape was read as "
                f"{' '.join(shape)!r}. {_ADVICE}"
            )
        if values[1:] and any(group[1:] or _PASTED.search(group[0]) for group in groups):
            raise ValueError(f"{' '.join(values)!r} is more than one shape. {_ADVICE}")
        if values:
            shape, doubtful = values, numbers
        result += head + values
    return result
