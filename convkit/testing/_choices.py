"""The choices that make a test case: how they are dealt, and how they are simplified.

A case is a function of named choices, each an index into a list whose simplest entry comes
first. Lowering an index therefore gives a simpler case, whatever function it is for.
"""

import itertools
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Key: TypeAlias = tuple[str, int | None]  # a name, and a spatial axis or None
Record: TypeAlias = dict[Key, int]  # A missing choice is 0.

VALUE_CHOICES = ("seed", "values")  # They change the cells of a case, and nothing else.
_FIRST_STYLES = range(4)  # of "values". Every type has noise among them.
_LARGEST_DECK = 64


class Dealer:
    """Deals each choice from a shuffled deck, so that none of its values is missed by chance.

    Each `context` has its own decks, so that every value also meets every context.
    """

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.context: Hashable = None
        self._decks: dict[Hashable, list[int]] = {}

    def index(self, name: Hashable, count: int) -> int:
        if count > _LARGEST_DECK:
            return self.rng.randrange(count)
        deck = self._decks.setdefault((self.context, name, count), [])
        if not deck:
            deck += self.rng.sample(range(count), count)
        return deck.pop()

    def deal(self, name: Hashable, values: Sequence[T]) -> T:
        return values[self.index(name, len(values))]


class Choices:
    """Replays `given`. A `dealer` supplies the rest, but for those whose value is in `wishes`.

    `made` holds the choices that were used.
    """

    def __init__(
        self, given: Record, dealer: Dealer | None = None, wishes: Mapping[Key, Any] | None = None
    ) -> None:
        self._given, self._dealer, self._wishes = given, dealer, wishes or {}
        self.made: Record = {}

    def pick(self, name: str, values: Sequence[T], axis: int | None = None) -> T:
        """One of `values`. A name that is asked for again gets the same entry."""
        key = (name, axis)
        if key not in self.made:
            if self._dealer is None or key in self._given:
                self.made[key] = min(self._given.get(key, 0), len(values) - 1)
            elif key in self._wishes and self._wishes[key] in values:
                self.made[key] = values.index(self._wishes[key])
            else:
                self.made[key] = self._dealer.index(key, len(values))
        return values[self.made[key]]


def _fewer_axes(record: Record) -> Iterator[Record]:
    rank = record.get(("rank", None), 0)
    for dropped in {axis for _, axis in record if axis is not None and rank}:
        fewer = {
            (name, axis if axis is None or axis < dropped else axis - 1): index
            for (name, axis), index in record.items()
            if axis != dropped
        }
        yield {**fewer, ("rank", None): rank - 1}


def _lowering(key: Key) -> Callable[[Record], Iterator[Record]]:
    """The first few indices, and then a bisection, which finds the length where a fault starts."""

    def lower(record: Record) -> Iterator[Record]:
        index = record.get(key, 0)
        steps = (index - (index >> n) for n in range(1, index.bit_length()))
        for smaller in sorted({*range(min(index, 4)), *steps}):
            yield {**record, key: smaller}

    return lower


def _lower_pairs(record: Record) -> Iterator[Record]:
    """Some faults need two values to keep their relation, such as a length and a stride.
    And whole numbers show a rounding fault only in long sums, where noise shows it in short ones.
    """
    raised = [key for key in record if record[key]]
    for key, style in itertools.product(raised, _FIRST_STYLES):
        if key[0] not in VALUE_CHOICES:
            yield {**record, key: record[key] // 2, ("values", None): style}
    for first, second in itertools.combinations(raised, 2):
        yield {**record, first: record[first] - 1, second: record[second] - 1}


def shrink(record: Record, still_fails: Callable[[Record], Record | None]) -> Record:
    """Simplify until no neighbour fails. `still_fails` returns the choices that it used."""
    while True:
        before = record
        largest_first = sorted(record, key=record.__getitem__, reverse=True)
        for neighbours in (_fewer_axes, *map(_lowering, largest_first), _lower_pairs):
            if neighbours is _lower_pairs and record != before:
                break  # There are many pairs, so they wait until nothing else helps.
            while smaller := next(filter(None, map(still_fails, neighbours(record))), None):
                record = smaller
        if record == before:
            return record
