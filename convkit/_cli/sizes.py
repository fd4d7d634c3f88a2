"""Sizes and paddings, as people type or paste them."""

import argparse
import ast
import re
from typing import Any

from convkit._args.padding import MODE_NAMES

_BRACKETED = re.compile(r"(?:torch\.size)?([(\[][-\d\s,x×()\[\]]*[)\]]),?")
_SEPARATOR = re.compile(r"\s*[,x×]\s*|(?<=\d)\s+(?=-?\d)")


def _entries(text: str) -> Any:
    """An integer, or a sequence of integers and sequences. LOW:HIGH gives a sequence too."""
    text = text.strip().lower()
    if pasted := _BRACKETED.fullmatch(text):
        return ast.literal_eval(_SEPARATOR.sub(",", pasted[1]))
    parts = [[int(side) for side in part.split(":")] for part in _SEPARATOR.split(text)]
    entries = [part[0] if len(part) == 1 else part for part in parts]
    return entries[0] if len(entries) == 1 and ":" not in text else entries


def _read(text: str, examples: str, *, pairs: bool) -> Any:
    try:
        value = _entries(text)
        if pairs or isinstance(value, int) or all(isinstance(entry, int) for entry in value):
            return value
    except (ValueError, SyntaxError, TypeError):
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not like {examples}")


def per_axis(text: str) -> Any:
    """One integer for every axis, or a sequence with one for each."""
    return _read(text, "3, 3x5, 3,5 or (3, 5)", pairs=False)


def lengths(text: str) -> list[int]:
    """Some or all of a shape."""
    value = per_axis(text)
    return [value] if isinstance(value, int) else list(value)


def padding(text: str) -> Any:
    """A name, or amounts in any form that `Geometry` takes."""
    if text.lower() in MODE_NAMES:
        raise argparse.ArgumentTypeError(
            f"{text!r} says what the padding holds, which changes no shape. Say how much to pad, "
            "such as same or 1"
        )
    if text[:1].isalpha() and "(" not in text:
        return text
    return _read(text, "same, 1, 1,2, 0:1,2:3 or ((0, 1), (2, 3))", pairs=True)
