"""Graphs in which a block of windows reads the input beneath it, halo included."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import accumulator
from convkit._backends.dask.builder import GraphBuilder, ending
from convkit._backends.dask.cuts import Cuts, Groups, following, spans, whole
from convkit._backends.dask.images import (
    arranged,
    as_columns,
    conv_fields,
    image_fields,
    taken_apart,
)
from convkit._backends.dask.pieces import Windows
from convkit._backends.dask.regions import Read
from convkit._backends.dask.tasks import Problem
from convkit._backends.operations import Split
from convkit._backends.specs import ConvSpec, FilterSpec, Im2colSpec, PadSpec, PoolSpec, WindowSpec
from convkit.geometry._axis import Axis


def _pad_changes(spec: PadSpec, problem: Problem) -> dict[str, Any]:
    return {"pads": tuple(piece.pads for piece in problem.pieces)}


def pad(builder: GraphBuilder[PadSpec], x: Array) -> Array:
    spec = builder.spec
    axes = [
        Windows(Axis(n, 1, 1, 1, *pads, m), chunks, spec.mode)
        for n, pads, m, chunks in zip(x.shape, spec.pads, spec.shape, x.chunks)
    ]
    return builder.build(axes, [(x, [axis.beneath for axis in axes])], _pad_changes)


class _Image:
    """The input of a windowed call, and the axes of the result that follow its chunks."""

    def __init__(self, spec: WindowSpec, x: Array) -> None:
        self.spec, g = spec, spec.geometry
        batch, self.channel_chunks, spatial = taken_apart(spec, x.chunks)
        modes = getattr(spec, "modes", None) or [getattr(spec, "mode", "constant")] * g.ndim
        placed = getattr(spec, "indices", False)
        self.batch = following(batch)
        self.windows = [Windows(*axis, placed=placed) for axis in zip(g._axes, spatial, modes)]

    def reads(self, channels: Read) -> list[Read]:
        batch, spatial = [a.cells for a in self.batch], [a.beneath for a in self.windows]
        return arranged(self.spec, batch, channels, spatial)


def _image_changes(spec: WindowSpec, problem: Problem) -> dict[str, Any]:
    return image_fields(spec, problem.operands[0], problem.pieces)


def windows(builder: GraphBuilder[FilterSpec | PoolSpec], x: Array, *weights: Array) -> Array:
    image = _Image(builder.spec, x)
    channels = Cuts(spans(image.channel_chunks))
    axes = arranged(builder.spec, image.batch, channels, image.windows)
    operands = [(x, image.reads(channels.cells)), *((w, []) for w in weights)]
    return builder.build(axes, operands, _image_changes)


def im2col(builder: GraphBuilder[Im2colSpec], x: Array) -> Array:
    spec, image = builder.spec, _Image(builder.spec, x)
    channels, taps = Cuts(spans(image.channel_chunks)), list(map(whole, spec.geometry.kernel_size))
    axes = as_columns(spec, image.batch, channels, taps, image.windows)
    return builder.build(axes, [(x, image.reads(channels.cells))], _image_changes)


def _filter_groups(spec: ConvSpec, chunks: Shape) -> Groups:
    return Groups(chunks, spec.groups, spec.filters // spec.groups, spec.channels // spec.groups)


def _conv_changes(spec: ConvSpec, problem: Problem) -> dict[str, Any]:
    return conv_fields(spec, problem.operands[0], problem.shape, problem.pieces)


def conv(builder: GraphBuilder[ConvSpec], x: Array, w: Array, bias: Array, *rest: Any) -> Array:
    """Serves `local_conv` too, whose weights and bias may have the output's axes, and which has
    no `add` and `packed`."""
    spec, image = builder.spec, _Image(builder.spec, x)
    groups = _filter_groups(spec, image.channel_chunks)
    local = builder.operation.split is Split.LOCAL_GROUPS
    leading = [axis.cells for axis in (groups, *(image.windows if local else []))]
    operands: list[tuple[Array, Sequence[Read]]] = [
        (x, image.reads(groups.sources)),
        (w, leading),
        (bias, leading[: getattr(bias, "ndim", 0)]),
    ]
    axes = arranged(spec, image.batch, groups, image.windows)
    if not local:
        operands += ending(rest[0], axes)
    return builder.build(axes, operands, _conv_changes)


def _term_changes(spec: ConvSpec, problem: Problem) -> dict[str, Any]:
    dy, x = problem.operands
    return {**conv_fields(spec, x, dy, problem.pieces), "shape": problem.shape[-len(spec.shape) :]}


def conv_grad_weight(builder: GraphBuilder[ConvSpec], dy: Array, x: Array) -> Array:
    """Every block gives a term of the sum, on leading axes of its own."""
    dtype = builder.spec.dtype
    spec = builder.spec = dataclasses.replace(builder.spec, dtype=accumulator(dtype))
    image = _Image(spec, x)
    groups, terms = _filter_groups(spec, image.channel_chunks), [*image.batch, *image.windows]
    for axis in terms:
        axis.sum_parts()
    dy_reads = [axis.cells for axis in arranged(spec, image.batch, groups, image.windows)]
    result = builder.build(
        [*terms, groups, *map(whole, spec.shape[1:])],
        [(dy, dy_reads), (x, image.reads(groups.sources))],
        _term_changes,
        image=1,
        final_shape=(*(len(axis.parts) for axis in terms), *spec.shape),
    )
    return result.sum(axis=tuple(range(len(terms)))).astype(dtype)
