"""Cuts work that needs an intermediate array into boxes, so that its memory stays bounded."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from convkit._args.basic import MAX_SIZE, Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv.layout import even_block
from convkit._backends.cpu.memory import empty
from convkit._backends.specs import ConvSpec

Box = tuple[range, ...]


def slices(ranges: Iterable[range]) -> tuple[slice, ...]:
    return tuple(slice(one.start, one.stop) for one in ranges)


def boxes(whole: Sequence[range], cells: int, longest: int = MAX_SIZE) -> Iterator[Box]:
    """Cut ranges into boxes of at most `cells`, and `longest` a side. Last axes stay whole."""
    cuts = []
    for along in reversed(whole):
        length = even_block(len(along), min(cells, longest))
        cuts.append([along[at : at + length] for at in range(0, len(along), length)])
        cells //= length
    return itertools.product(*reversed(cuts))


def image_shape(spec: ConvSpec, box: Sequence[range], channels: int) -> Shape:
    """Of a box of the batch and the spatial axes."""
    shape = tuple(map(len, box))
    at = len(shape) if spec.channels_last else len(spec.batch)
    return (*shape[:at], channels, *shape[at:])


def wide_boxes(
    spec: ConvSpec, result: NDArray, dtype: DType
) -> Iterator[tuple[Box, tuple[slice, ...], NDArray]]:
    """Boxes of the batch and the spatial axes, each with its index in `result`, and room for all
    its channels in `dtype`."""
    if not result.size:
        return
    whole = [*map(range, result.shape)]
    at = len(whole) - 1 if spec.channels_last else len(spec.batch)
    cells = machine.current.temporary_bytes // (len(whole.pop(at)) * dtype.itemsize)
    for box in boxes(whole, cells):
        place = (*slices(box[:at]), slice(None), *slices(box[at:]))
        yield box, place, empty(result[place].shape, dtype)
