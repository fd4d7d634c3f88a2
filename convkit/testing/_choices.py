"""The choices that make a test case, and how to simplify them.

A case is a function of named choices, each an index into a list whose simplest entry comes
first. Lowering an index therefore gives a simpler case, whatever function it is for.
"""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")
# Maps (name, spatial axis or None) to an index. A missing choice is 0.
Record: TypeAlias = dict[tuple[str, int | None], int]


class Choices:
    """Draws choices from `rng`, or replays `given`. `made` holds those that were used."""

    def __init__(self, given: Record, rng: random.Random | None = None) -> None:
        self._given, self._rng = given, rng
        self.made: Record = {}

    def pick(
        self, name: str, values: Sequence[T], axis: int | None = None, usual: int | None = None
    ) -> T:
        """One of `values`; nine times in ten, one of the first `usual`."""
        key = (name, axis)
        if key not in self.made:
            if self._rng is None:
                self.made[key] = min(self._given.get(key, 0), len(values) - 1)
            else:
                rare = usual is None or self._rng.random() < 0.1
                self.made[key] = self._rng.randrange(len(values[: None if rare else usual]))
        return values[self.made[key]]


def _simpler(record: Record) -> Iterator[Record]:
    """Neighbours of `record`, the boldest first."""
    rank = record.get(("rank", None), 0)
    if rank:
        for dropped in {axis for _, axis in record if axis is not None}:
            fewer = {
                (name, axis if axis is None or axis < dropped else axis - 1): index
                for (name, axis), index in record.items()
                if axis != dropped
            }
            yield {**fewer, ("rank", None): rank - 1}
    raised = [key for key, index in record.items() if index]
    for key in raised:
        for index in range(record[key]):
            yield {**record, key: index}
    # Some faults need two values to keep their relation, such as a length and a stride.
    for first, second in itertools.combinations(raised, 2):
        yield {**record, first: record[first] - 1, second: record[second] - 1}


def shrink(record: Record, still_fails: Callable[[Record], Record | None]) -> Record:
    """Simplify until no neighbour fails. `still_fails` returns the choices that it used."""
    while smaller := next(filter(None, map(still_fails, _simpler(record))), None):
        record = smaller
    return record
