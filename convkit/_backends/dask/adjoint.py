"""Graphs in which a block of the image reads the windows that cover it."""

from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array, Shape
from convkit._backends.dask.builder import GraphBuilder, ending
from convkit._backends.dask.cuts import Cuts, Groups, following, spans, whole
from convkit._backends.dask.images import (
    arranged,
    as_columns,
    conv_fields,
    image_fields,
    taken_apart,
)
from convkit._backends.dask.pieces import Covered
from convkit._backends.dask.planes import check_whole
from convkit._backends.dask.regions import Read
from convkit._backends.dask.tasks import Problem
from convkit._backends.specs import Col2imSpec, ConvSpec


def _spatial(
    spec: ConvSpec | Col2imSpec, chunks: Sequence[Shape]
) -> tuple[Sequence[Cuts], Sequence[Read]]:
    """The image's spatial axes, cut to follow the `chunks` of its windows, and what each reads."""
    g = spec.geometry
    folds = spec.mode != "constant" and any(max(pads) > 0 for pads in g.pads)
    if folds or any(a.overhang and a.high < 0 for a in g._axes):
        reason = f"padding_mode={spec.mode!r}" if folds else "ceil_mode and a negative pad"
        check_whole(f"With {reason}, this function", chunks)
        return list(map(whole, g.spatial_shape)), [None] * g.ndim
    axes = list(map(Covered, g._axes, chunks))
    return axes, [axis.beneath for axis in axes]


def _mode(spec: ConvSpec | Col2imSpec, problem: Problem) -> str:
    """The pads of a piece only place its windows."""
    return "constant" if problem.pieces else spec.mode


def _conv_changes(spec: ConvSpec, problem: Problem) -> dict[str, Any]:
    fields = conv_fields(spec, problem.shape, problem.operands[0], problem.pieces)
    return {**fields, "mode": _mode(spec, problem)}


def conv_transpose(
    builder: GraphBuilder[ConvSpec], y: Array, w: Array, bias: Array, add: Array, packed: Any
) -> Array:
    spec = builder.spec
    batch_chunks, channel_chunks, chunks = taken_apart(spec, y.chunks)
    batch, (spatial, over) = following(batch_chunks), _spatial(spec, chunks)
    channels, filters = spec.channels // spec.groups, spec.filters // spec.groups
    groups = Groups(channel_chunks, spec.groups, channels, filters)
    reads = arranged(spec, [axis.cells for axis in batch], groups.sources, over)
    axes = arranged(spec, batch, groups, spatial)
    operands = [(y, reads), (w, [groups.sources]), (bias, [groups.cells]), *ending(add, axes)]
    return builder.build(axes, operands, _conv_changes)


def _col2im_changes(spec: Col2imSpec, problem: Problem) -> dict[str, Any]:
    fields = image_fields(spec, problem.shape, problem.pieces)
    return {**fields, "mode": _mode(spec, problem), "columns_shape": problem.operands[0]}


def col2im(builder: GraphBuilder[Col2imSpec], cols: Array, weights: Array) -> Array:
    spec, n, ndim = builder.spec, len(builder.spec.batch), builder.spec.geometry.ndim
    letters = as_columns(spec, "N" * n, "C", "F" * ndim, "O" * ndim)
    spatial, over = _spatial(spec, cols.chunks[letters.index("O") :][:ndim])
    batch, channels = following(cols.chunks[:n]), Cuts(spans(cols.chunks[letters.index("C")]))
    reads = as_columns(spec, [axis.cells for axis in batch], channels.cells, [None] * ndim, over)
    axes = arranged(spec, batch, channels, spatial)
    return builder.build(axes, [(cols, reads), (weights, [])], _col2im_changes)
