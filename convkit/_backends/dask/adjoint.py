"""Graphs in which a block of the image reads the windows that cover it."""

from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array, Shape
from convkit._backends.dask.builder import GraphBuilder, group_parts, lengths, picked, taken_apart
from convkit._backends.dask.graph import Block
from convkit._backends.dask.pieces import Piece, adjoint_pieces, spans
from convkit._backends.dask.planes import check_whole
from convkit._backends.dask.tasks import Call, arranged, local_geometry
from convkit._backends.specs import Col2imSpec, ConvSpec


class _AdjointResult:
    """The result of an adjoint, cut to follow the `chunks` of its windows."""

    def __init__(
        self, builder: GraphBuilder[Any], batch: Sequence[Shape], chunks: Sequence[Shape]
    ) -> None:
        self.builder, g, mode = builder, builder.spec.geometry, builder.spec.mode
        self.batch = [spans(axis) for axis in batch]
        folds = mode != "constant" and any(max(pads) > 0 for pads in g.pads)
        self.whole = folds or any(a.overhang and a.high < 0 for a in g._axes)
        if self.whole:
            reason = f"padding_mode={mode!r}" if folds else "ceil_mode and a negative pad"
            check_whole(f"With {reason}, this function", chunks)
            self.pieces = [
                [Piece(range(a.size), (range(a.windows),), a.size, (a.low, a.high))]
                for a in g._axes
            ]
        else:
            self.pieces = [adjoint_pieces(a, axis) for a, axis in zip(g._axes, chunks)]

    def parts(self, channels: Sequence[range]) -> Any:
        spatial = [[piece.result for piece in axis] for axis in self.pieces]
        return arranged(self.builder.spec, self.batch, channels, spatial)

    def call(
        self, batch: Sequence[range], channels: range, pieces: Sequence[Piece], **changes: Any
    ) -> Call:
        spec = self.builder.spec
        if not self.whole:
            changes.update(geometry=local_geometry(spec.geometry, pieces), mode="constant")
        shape = arranged(spec, lengths(batch), len(channels), [piece.size for piece in pieces])
        return self.builder.call(
            shape, image_shape=shape, batch=lengths(batch), channels=len(channels), **changes
        )


def conv_transpose(builder: GraphBuilder[ConvSpec], y: Array, w: Array, bias: Array) -> Array:
    spec = builder.spec
    batch_chunks, channel_chunks, chunks = taken_apart(spec, y.chunks)
    image, groups = _AdjointResult(builder, batch_chunks, chunks), group_parts(spec, channel_chunks)

    def block_at(index: Shape) -> Block:
        b, c, s = taken_apart(spec, index)
        batch, pieces = picked(image.batch, b), picked(image.pieces, s)
        number, channels, filters = groups[c]
        call = image.call(batch, channels, pieces, groups=number, filters=len(filters))
        reads = arranged(spec, batch, filters, [piece.reads for piece in pieces])
        return call, [reads, [filters, *[None] * (w.ndim - 1)], [channels]]

    return builder.build([y, w, bias], image.parts([part.channels for part in groups]), block_at)


def col2im(builder: GraphBuilder[Col2imSpec], cols: Array, weights: Array) -> Array:
    spec = builder.spec
    n, kernel = len(spec.batch), spec.geometry.kernel_size
    letters = "".join(letter * (1 if letter == "C" else len(kernel)) for letter in spec.order)
    image = _AdjointResult(
        builder, cols.chunks[:n], cols.chunks[n + letters.index("O") :][: len(kernel)]
    )
    channels = spans(cols.chunks[n + letters.index("C")])

    def block_at(index: Shape) -> Block:
        b, c, s = taken_apart(spec, index)
        batch, pieces = picked(image.batch, b), picked(image.pieces, s)
        axes = {"C": [channels[c]], "F": map(range, kernel), "O": [p.reads[0] for p in pieces]}
        reads = [*batch, *(axis for letter in spec.order for axis in axes[letter])]
        call = image.call(batch, channels[c], pieces, columns_shape=lengths(reads))
        return call, [reads, [None] * len(kernel)]

    return builder.build([cols, weights], image.parts(channels), block_at)
