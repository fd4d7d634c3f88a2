"""Graphs that follow the chunks of the batch and channels only, and need each plane whole."""

from collections.abc import Sequence

from convkit._args.basic import Array, Shape
from convkit._backends.dask.builder import GraphBuilder, lengths, picked, taken_apart
from convkit._backends.dask.graph import Block
from convkit._backends.dask.pieces import spans
from convkit._backends.dask.tasks import arranged
from convkit._backends.specs import ImageSpec, MappedSpec, Spec, UnpoolSpec


def check_whole(subject: str, chunks: Sequence[Shape]) -> None:
    """Refuse to join the chunks of spatial axes, which might be the whole array."""
    if any(len(spans(axis)) > 1 for axis in chunks):
        raise ValueError(
            f"{subject} cannot stay lazy across the spatial chunks of a Dask array, and this one "
            f"has {tuple(map(len, chunks))} of them. Use rechunk to give each spatial axis one "
            "chunk (batch axes may keep theirs), or compute the array first."
        )


def planewise(builder: GraphBuilder[ImageSpec], *images: Array) -> Array:
    spec = builder.spec
    for image in images:
        check_whole(builder.operation.name, taken_apart(spec, image.chunks)[2])
    batch, channels, _ = taken_apart(spec, [spans(chunks) for chunks in images[0].chunks])
    parts = arranged(spec, batch, channels, [[range(n)] for n in taken_apart(spec, spec.shape)[2]])

    def block_at(index: Shape) -> Block:
        b, c, s = taken_apart(spec, picked(parts, index))

        def local(shape: Shape) -> Shape:
            return arranged(spec, lengths(b), len(c), taken_apart(spec, shape)[2])

        shapes = {"pooled_shape": local(spec.pooled_shape)} if isinstance(spec, UnpoolSpec) else {}
        shapes.update(image_shape=local(spec.image_shape), batch=lengths(b))
        call = builder.call(local(spec.shape), channels=len(c), **shapes)
        return call, [arranged(spec, b, c, [None] * len(s))] * len(images)

    return builder.build(images, parts, block_at)


def batchwise(builder: GraphBuilder[MappedSpec], *operands: Array) -> Array:
    spec, n = builder.spec, len(builder.spec.batch)
    images = operands[: len(builder.operation.data)]
    for image in images:
        check_whole(builder.operation.name, image.chunks[n:])
    parts = [*map(spans, images[0].chunks[:n]), *([range(m)] for m in spec.shape[n:])]

    def block_at(index: Shape) -> Block:
        region = picked(parts, index)
        reads = [[*region[:n], *[None] * (image.ndim - n)] for image in images]
        weights = [[None] * w.ndim for w in operands[len(images) :]]
        return builder.call(lengths(region), batch=lengths(region[:n])), reads + weights

    return builder.build(operands, parts, block_at)


def refuse(builder: GraphBuilder[Spec], *operands: Array) -> Array:
    operation = builder.operation
    raise TypeError(
        f"{operation.name} cannot stay lazy on Dask arrays. Compute {' and '.join(operation.data)} "
        "first, or call it on each part of the batch and add the results."
    )
