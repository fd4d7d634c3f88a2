"""Graphs that follow the chunks of the batch and channels only, and need each plane whole."""

from collections.abc import Sequence

from convkit._args.basic import Array, Shape
from convkit._backends.dask.graph import Block
from convkit._backends.dask.job import Job, lengths, picked, taken_apart
from convkit._backends.dask.pieces import spans
from convkit._backends.dask.tasks import arranged
from convkit._backends.specs import ImageSpec, MappedSpec, UnpoolSpec


def check_whole(subject: str, chunks: Sequence[Shape]) -> None:
    """Refuse to join the chunks of spatial axes, which might be the whole array."""
    if any(len(spans(axis)) > 1 for axis in chunks):
        raise ValueError(
            f"{subject} cannot stay lazy across the spatial chunks of a Dask array, and this one "
            f"has {tuple(map(len, chunks))} of them. Use rechunk to give each spatial axis one "
            "chunk (batch axes may keep theirs), or compute the array first."
        )


def planewise(job: Job[ImageSpec], *images: Array) -> Array:
    spec = job.spec
    for image in images:
        check_whole(job.method, taken_apart(spec, image.chunks)[2])
    batch, channels, _ = taken_apart(spec, [spans(chunks) for chunks in images[0].chunks])
    parts = arranged(spec, batch, channels, [[range(n)] for n in taken_apart(spec, spec.shape)[2]])

    def block_at(index: Shape) -> Block:
        b, c, s = taken_apart(spec, picked(parts, index))

        def local(shape: Shape) -> Shape:
            return arranged(spec, lengths(b), len(c), taken_apart(spec, shape)[2])

        shapes = {"pooled_shape": local(spec.pooled_shape)} if isinstance(spec, UnpoolSpec) else {}
        shapes.update(image_shape=local(spec.image_shape), batch=lengths(b))
        call = job.call(local(spec.shape), channels=len(c), **shapes)
        return call, [arranged(spec, b, c, [None] * len(s))] * len(images)

    return job.build(images, parts, block_at)


def mapped(job: Job[MappedSpec], *operands: Array) -> Array:
    spec, n = job.spec, len(job.spec.batch)
    # The second operand of a convolution is its weights.
    images = operands[:1] if "conv" in job.method else operands
    for image in images:
        check_whole(job.method.replace("_", ".", 1), image.chunks[n:])
    parts = [*map(spans, images[0].chunks[:n]), *([range(m)] for m in spec.shape[n:])]

    def block_at(index: Shape) -> Block:
        region = picked(parts, index)
        reads = [[*region[:n], *[None] * (image.ndim - n)] for image in images]
        weights = [[None] * w.ndim for w in operands[len(images) :]]
        return job.call(lengths(region), batch=lengths(region[:n])), reads + weights

    return job.build(operands, parts, block_at)
