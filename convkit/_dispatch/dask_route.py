"""Dask arrays: lazy graphs, whose blocks are dispatched again when they are computed."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import NDArray, as_numpy
from convkit._backends.dask import Graphs
from convkit._backends.dask.regions import Expanded
from convkit._backends.operations import OPERATIONS
from convkit._backends.specs import Spec
from convkit._config import chosen_threads
from convkit._dispatch import foreign
from convkit._dispatch.libraries import CUPY, NUMPY, describe, library_of
from convkit._dispatch.route import Route
from convkit._dispatch.select import select


def _apply(threads: int, name: str, spec: Spec, *blocks: Array) -> Any:
    """Serve one block. Whatever `config` is in force where the graph runs has no say."""
    operation = OPERATIONS[name]
    named = len(operation.names)
    route, arrays = select(operation, blocks[:named], None)
    if operation.addend and arrays[-1] is not None:
        arrays = [*arrays[:-1], route.addend(arrays[-1], spec)]
    token = chosen_threads.set(threads)
    try:
        return route.run(route.backend[operation], spec, None, *arrays, *blocks[named:])
    finally:
        chosen_threads.reset(token)


def _runner(blocks: int) -> Callable[..., Any]:
    # Where Dask has a block for every core, threads within a block would only compete.
    return functools.partial(_apply, chosen_threads.get() or int(blocks >= CPU_COUNT))


class _DaskRoute(Route):
    def reshape(self, array: Array, shape: Shape) -> Array:
        """Only operands need it: a graph gives its result the final shape."""
        if not isinstance(array, da.Array) or array.shape == shape:
            return super().reshape(array, shape)
        if expanded := Expanded.of(array, shape):
            return expanded
        if 0 in shape:
            return da.empty_like(array, shape=shape, chunks=-1)
        # Dask's reshape mishandles empty chunks and may rechunk for axes of one cell, so those
        # axes come and go by indexing.
        if any(0 in chunks for chunks in array.chunks):
            array = array.rechunk([tuple(filter(None, chunks)) for chunks in array.chunks])
        longer = tuple(n for n in shape if n != 1)
        if not longer:
            return array.reshape(shape)
        array = array[tuple(0 if n == 1 else slice(None) for n in array.shape)]
        return array.reshape(longer)[tuple(None if n == 1 else slice(None) for n in shape)]

    def peek(self, array: Array) -> NDArray | None:
        return array if isinstance(array, np.ndarray) else None

    def snapshot(self, given: Any, array: Array) -> Array:
        # A Dask array's graph never changes, but the object can be given another.
        return array.copy() if isinstance(array, da.Array) else super().snapshot(given, array)

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        if out is not None:
            raise foreign.no_out("the result is a lazy Dask array, which has `store` for that")
        return super().run(kernel, spec, None, *operands)


_ROUTE = _DaskRoute("dask", Graphs(_runner))


def route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    if wanted not in (None, "dask"):
        raise foreign.wrong_backend(wanted, names[lead], "a lazy Dask array", "'dask'")
    for name, operand in zip(names, operands):
        if not isinstance(operand, da.Array):
            continue
        if any(map(math.isnan, operand.shape)):
            raise ValueError(
                f"{name} has shape {operand.shape}, with chunks of unknown length. "
                f"Call {name}.compute_chunk_sizes() first."
            )
        if library_of(operand._meta) == NUMPY:
            as_numpy(operand._meta, name)
        elif library_of(operand._meta) != CUPY:
            raise TypeError(
                f"Each block of {name} is {describe(operand._meta)}, but must be a NumPy or CuPy "
                "array. Convert the blocks with map_blocks."
            )
    return _ROUTE, operands
