"""A layer of a Dask graph that makes a task only when its key is wanted."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.utils import disable_gc

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType
from convkit._backends.dask.cuts import Cuts
from convkit._backends.dask.pieces import Piece, Sliding
from convkit._backends.dask.regions import Read, Region, Segments, segments, slab
from convkit._backends.dask.tasks import Block, Call

Key: TypeAlias = Any

# A chunk of up to so many bytes travels whole: a task that cut a halo from it would cost more.
_SMALL_CHUNK = 1 << 16


class Source(NamedTuple):
    """A Dask operand, and what blocks read on each of its axes."""

    name: str
    dtype: DType
    chunks: tuple[Shape, ...]
    own: Shape  # the axes that its keys have
    reads: Sequence[Read]


class Grid(NamedTuple):
    """All that a layer's tasks follow from. Its size follows the axes, not the blocks."""

    name: str
    call: Call
    axes: Sequence[Cuts]
    merged: Sequence[range]  # for each axis of the array, those of `axes` that make it
    operands: Sequence[Source | Array]  # or small weights themselves, or None

    def chunks(self) -> tuple[Shape, ...]:
        lengths = [list(map(axis.length, axis.parts)) for axis in self.axes]
        return tuple(
            tuple(map(math.prod, itertools.product(*lengths[group.start : group.stop])))
            for group in self.merged
        )

    def indices(self) -> list[list[Shape]]:
        """For each chunk on each axis of the array, its parts of the axes that make it."""
        counts = [range(len(axis.parts)) for axis in self.axes]
        return [list(itertools.product(*counts[group.start : group.stop])) for group in self.merged]


class _Reader:
    """The keys that blocks read of one source.

    A halo is a task of its own, so that only the halo travels between workers. It is a slab, cut
    on one axis, which serves the neighbours at its edges and corners too. Its key is (name, axis,
    start, stop, *the chunk's index).
    """

    def __init__(self, source: Source, axes: Sequence[Cuts], halo: str) -> None:
        self.source, self.halo = source, halo
        self.lookups = [self._lookup(*axis, axes) for axis in zip(source.chunks, source.reads)]

    @staticmethod
    def _lookup(
        chunks: Shape, read: Any, axes: Sequence[Cuts]
    ) -> tuple[int, Callable[[int], tuple[Shape, Segments]]]:
        """The result's axis that this one follows, or -1, and the segments of each part."""
        edges = [0, *itertools.accumulate(chunks)]
        if read is None:
            return -1, functools.cache(lambda _: segments(edges, range(edges[-1])))
        cuts = read.__self__
        return axes.index(cuts), functools.cache(lambda i: segments(edges, read(cuts.parts[i])))

    def stems(self, axes: Sequence[Segments]) -> list[tuple[Any, ...]]:
        """For each part of a region, its key without the chunk's index."""
        stems: list[tuple[Any, ...]] = []
        for box in itertools.product(*(axes[axis] for axis in self.source.own)):
            stem: tuple[Any, ...] = (self.source.name,)
            if math.prod(s.length for s in box) * self.source.dtype.itemsize > _SMALL_CHUNK:
                share, axis = min(((s.stop - s.start) / s.length, a) for a, s in enumerate(box))
                if share <= 0.5:
                    stem = (self.halo, axis, box[axis].start, box[axis].stop)
            stems.append(stem)
        return stems


class _Maker:
    """Makes a grid's tasks. It works out each part of an axis, and each kind of block, once."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.indices = grid, grid.indices()
        self.readers = [
            _Reader(operand, grid.axes, f"halo-{grid.name}-{position}")
            for position, operand in enumerate(grid.operands)
            if isinstance(operand, Source)
        ]
        self.problems = [functools.cache(functools.partial(self._problem, a)) for a in grid.axes]
        self.kind = functools.cache(self._kind)

    @staticmethod
    def _problem(axis: Cuts, i: int) -> tuple[int, Piece | None]:
        part = axis.parts[i]
        return axis.length(part), axis.resolve(part)[1] if isinstance(axis, Sliding) else None

    def _kind(self, problems: Any, *regions: Any) -> tuple[Block, list[tuple[Any, ...]]]:
        """The function of such blocks, and the stems of their arguments' keys."""
        shape, rest = tuple(length for length, _ in problems), iter(regions)
        block = Block(
            self.grid.call,
            shape,
            tuple(math.prod(shape[axis] for axis in group) for group in self.grid.merged),
            tuple(piece for _, piece in problems if piece),
            tuple(
                Region(each.dtype, next(rest), each.own) if isinstance(each, Source) else each
                for each in self.grid.operands
            ),
        )
        stems = (reader.stems(axes) for reader, axes in zip(self.readers, regions))
        return block, list(itertools.chain(*stems))

    def _block(self, key: Key) -> Task:
        parts = (indices[i] for indices, i in zip(self.indices, key[1:]))
        index = (*itertools.chain(*parts), 0)  # The last serves the axes that follow none.
        regions, chunks = [], []
        for reader in self.readers:
            found = [lookup(index[axis]) for axis, lookup in reader.lookups]
            regions.append(tuple([cells for _, cells in found]))
            chunks.append(itertools.product(*[found[axis][0] for axis in reader.source.own]))
        problems = tuple([problem(i) for problem, i in zip(self.problems, index)])
        block, stems = self.kind(problems, *regions)
        return Task(key, block, *map(TaskRef, map(operator.add, stems, itertools.chain(*chunks))))

    def tasks(self, keys: Iterable[Key]) -> dict[Key, Task]:
        """Those of the blocks `keys`, and then those of their halos."""
        sources = {reader.halo: reader.source.name for reader in self.readers}
        cutter = functools.cache(lambda *cut: functools.partial(slab, *cut))
        with disable_gc():  # It would take most of the time, and find nothing.
            tasks = {key: self._block(key) for key in keys}
            for key in set().union(*(task.dependencies for task in tasks.values())):
                if key[0] in sources:
                    chunk = TaskRef((sources[key[0]], *key[4:]))
                    tasks[key] = Task(key, cutter(*key[1:4]), chunk)
        return tasks


class BlockLayer(Layer):  # type: ignore[misc]
    """The blocks of a grid, and the halos that they read."""

    has_legacy_tasks = False

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def _keys(self) -> Iterator[Key]:
        return itertools.product([self.grid.name], *map(range, map(len, self.grid.indices())))

    @functools.cached_property
    def _tasks(self) -> dict[Key, Task]:
        return _Maker(self.grid).tasks(self._keys())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tasks"}

    def __getitem__(self, key: Key) -> Task:
        return self._tasks[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def is_materialized(self) -> bool:
        return "_tasks" in vars(self)

    def get_output_keys(self) -> set[Key]:
        return set(self._keys())

    def cull(self, keys: set[Key], all_hlg_keys: Collection[Key]) -> tuple[Layer, dict[Key, Any]]:
        name = self.grid.name
        own = sorted(key for key in keys if isinstance(key, tuple) and key[0] == name)
        tasks = _Maker(self.grid).tasks(own)
        layer = MaterializedLayer(tasks, self.annotations, self.collection_annotations)
        return layer, {key: task.dependencies for key, task in tasks.items()}

    def clone(self, keys: set[Key], seed: Any, bind_to: Key = None) -> tuple[Layer, bool]:
        # Dask renames only the keys that it finds in tuples.
        tuples = {key: (t.func, *(ref.key for ref in t.args)) for key, t in self._tasks.items()}
        return MaterializedLayer(tuples).clone(keys | tuples.keys(), seed, bind_to)
