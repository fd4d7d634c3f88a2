"""Graphs in which a block of windows reads the input beneath it, halo included."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import accumulator
from convkit._backends.dask.builder import GraphBuilder, group_parts, lengths, picked, taken_apart
from convkit._backends.dask.graph import Block
from convkit._backends.dask.pieces import Piece, forward_pieces, spans
from convkit._backends.dask.tasks import WindowCall, arranged, local_geometry, with_leading_axes
from convkit._backends.operations import Split
from convkit._backends.specs import ConvSpec, FilterSpec, Im2colSpec, PadSpec, PoolSpec
from convkit.geometry._axis import Axis


def pad(builder: GraphBuilder[PadSpec], x: Array) -> Array:
    spec = builder.spec
    axes = [Axis(n, 1, 1, 1, *pads, m) for n, pads, m in zip(x.shape, spec.pads, spec.shape)]
    pieces = [forward_pieces(a, chunks, spec.mode) for a, chunks in zip(axes, x.chunks)]

    def block_at(index: Shape) -> Block:
        chosen = picked(pieces, index)
        pads = tuple(piece.pads for piece in chosen)
        call = builder.call([len(piece.result) for piece in chosen], pads=pads)
        return WindowCall(call, 0, 0, axes, chosen, [spec.mode] * x.ndim), [
            [p.reads for p in chosen]
        ]

    return builder.build([x], [[piece.result for piece in axis] for axis in pieces], block_at)


class _ForwardInput:
    """The input of a windowed call, cut into the regions that its result's blocks read."""

    def __init__(self, builder: GraphBuilder[Any], x: Array) -> None:
        self.builder, self.spec = builder, builder.spec
        mode = getattr(self.spec, "mode", "constant")
        self.modes = getattr(self.spec, "modes", None) or (mode,) * self.spec.geometry.ndim
        batch, self.channel_chunks, spatial = taken_apart(self.spec, x.chunks)
        self.batch = [spans(chunks) for chunks in batch]
        axes = zip(self.spec.geometry._axes, spatial, self.modes)
        self.pieces = [forward_pieces(*axis) for axis in axes]
        self.windows = [[piece.result for piece in axis] for axis in self.pieces]

    def block(
        self,
        shape: Sequence[int],
        region: tuple[Sequence[range], range, Sequence[Piece]],
        position: int = 0,
        **changes: Any,
    ) -> tuple[WindowCall, Any]:
        """The call for a block of `shape`, and what it reads of the input."""
        spec, (batch, channels, pieces) = self.spec, region
        g = local_geometry(spec.geometry, pieces)
        call = self.builder.call(
            shape,
            geometry=g,
            batch=lengths(batch),
            channels=len(channels),
            image_shape=arranged(spec, lengths(batch), len(channels), g.spatial_shape),
            **changes,
        )
        first_axis = len(batch) + (not spec.channels_last)
        indices = getattr(spec, "indices", False)
        axes = spec.geometry._axes
        return (
            WindowCall(call, position, first_axis, axes, pieces, self.modes, indices),
            arranged(spec, batch, channels, [piece.reads for piece in pieces]),
        )


def windows(builder: GraphBuilder[FilterSpec | PoolSpec], x: Array, *weights: Array) -> Array:
    spec, image = builder.spec, _ForwardInput(builder, x)
    channels = spans(image.channel_chunks)
    parts = arranged(spec, image.batch, channels, image.windows)

    def block_at(index: Shape) -> Block:
        b, c, s = taken_apart(spec, index)
        region = picked(image.batch, b), channels[c], picked(image.pieces, s)
        call, reads = image.block(lengths(picked(parts, index)), region)
        return call, [reads, *([None] * getattr(w, "ndim", 0) for w in weights)]

    return builder.build([x, *weights], parts, block_at)


def im2col(builder: GraphBuilder[Im2colSpec], x: Array) -> Array:
    spec, image = builder.spec, _ForwardInput(builder, x)
    n, ndim = len(spec.batch), spec.geometry.ndim
    channels = spans(image.channel_chunks)
    taps = [[range(k)] for k in spec.geometry.kernel_size]
    axes = {"C": [channels], "F": taps, "O": image.windows}
    letters = "".join(letter * len(axes[letter]) for letter in spec.order)
    parts = [*image.batch, *(axis for letter in spec.order for axis in axes[letter])]

    def block_at(index: Shape) -> Block:
        c, s = index[n + letters.index("C")], index[n + letters.index("O") :][:ndim]
        region = picked(image.batch, index), channels[c], picked(image.pieces, s)
        call, reads = image.block(lengths(picked(parts, index)), region)
        return call, [reads]

    return builder.build([x], parts, block_at)


def conv(builder: GraphBuilder[ConvSpec], x: Array, w: Array, bias: Array, *packed: Any) -> Array:
    """Serves `local_conv` too, whose weights and bias may have the output's axes."""
    spec, image = builder.spec, _ForwardInput(builder, x)
    local = builder.operation.split is Split.LOCAL_GROUPS
    groups = group_parts(spec, image.channel_chunks)
    parts = arranged(spec, image.batch, [part.filters for part in groups], image.windows)

    def block_at(index: Shape) -> Block:
        b, c, s = taken_apart(spec, index)
        number, channels, filters = groups[c]
        region = picked(image.batch, b), channels, picked(image.pieces, s)
        shape = lengths(picked(parts, index))
        call, reads = image.block(shape, region, groups=number, filters=len(filters))
        leading = [filters, *picked(image.windows, s)] if local else [filters]
        weights = [*leading, *[None] * (w.ndim - len(leading))]
        return call, [reads, weights, leading[: getattr(bias, "ndim", 0)], ()]

    # Packed weights stay out of the graph: each block packs its own.
    return builder.build([x, w, bias, *[None] * len(packed)], parts, block_at)


def conv_grad_weight(builder: GraphBuilder[ConvSpec], dy: Array, x: Array) -> Array:
    """Every block gives a term of the sum, on leading axes of its own."""
    dtype = builder.spec.dtype
    spec = builder.spec = dataclasses.replace(builder.spec, dtype=accumulator(dtype))
    image = _ForwardInput(builder, x)
    groups = group_parts(spec, image.channel_chunks)
    terms = [[range(1)] * len(axis) for axis in (*image.batch, *image.windows)]
    parts = [*terms, [part.filters for part in groups], *([range(n)] for n in spec.shape[1:])]

    def block_at(index: Shape) -> Block:
        batch, s = picked(image.batch, index), index[len(spec.batch) :]
        number, channels, filters = groups[index[len(terms)]]
        region, shape = (batch, channels, picked(image.pieces, s)), (len(filters), *spec.shape[1:])
        call, reads = image.block(shape, region, 1, groups=number, filters=len(filters))
        dy_reads = arranged(spec, batch, filters, picked(image.windows, s))
        return functools.partial(with_leading_axes, len(terms), call), [dy_reads, reads]

    return builder.build([dy, x], parts, block_at).sum(axis=tuple(range(len(terms)))).astype(dtype)
