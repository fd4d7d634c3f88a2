"""Graphs that follow the chunks of the batch and channels only, and need each plane whole."""

from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array, Shape
from convkit._backends.dask.builder import GraphBuilder
from convkit._backends.dask.cuts import following, spans, whole
from convkit._backends.dask.images import arranged, image_fields, taken_apart
from convkit._backends.dask.tasks import Problem
from convkit._backends.specs import ImageSpec, MappedSpec, Spec, UnpoolSpec


def check_whole(subject: str, chunks: Sequence[Shape]) -> None:
    """Refuse to join the chunks of spatial axes, which might be the whole array."""
    if any(len(spans(axis)) > 1 for axis in chunks):
        raise ValueError(
            f"{subject} cannot stay lazy across the spatial chunks of a Dask array, and this one "
            f"has {tuple(map(len, chunks))} of them. Use rechunk to give each spatial axis one "
            "chunk (batch axes may keep theirs), or compute the array first."
        )


def _plane_changes(spec: ImageSpec, problem: Problem) -> dict[str, Any]:
    batch, channels, _ = taken_apart(spec, problem.shape)
    plane = taken_apart(spec, spec.image_shape)[2]
    fields = image_fields(spec, arranged(spec, batch, channels, plane))
    if isinstance(spec, UnpoolSpec):
        fields["pooled_shape"] = problem.operands[0]
    return fields


def planewise(builder: GraphBuilder[ImageSpec], *images: Array) -> Array:
    spec = builder.spec
    for image in images:
        check_whole(builder.operation.name, taken_apart(spec, image.chunks)[2])
    batch, channels, _ = taken_apart(spec, following(images[0].chunks))
    plane = list(map(whole, taken_apart(spec, spec.shape)[2]))
    reads = arranged(spec, [axis.cells for axis in batch], channels.cells, [None] * len(plane))
    axes = arranged(spec, batch, channels, plane)
    return builder.build(axes, [(image, reads) for image in images], _plane_changes)


def _batch_changes(spec: MappedSpec, problem: Problem) -> dict[str, Any]:
    return {"batch": problem.shape[: len(spec.batch)]}


def batchwise(builder: GraphBuilder[MappedSpec], *operands: Array) -> Array:
    spec, n = builder.spec, len(builder.spec.batch)
    images, weights = (
        operands[: len(builder.operation.data)],
        operands[len(builder.operation.data) :],
    )
    for image in images:
        check_whole(builder.operation.name, image.chunks[n:])
    batch = following(images[0].chunks[:n])
    reads = [axis.cells for axis in batch]
    return builder.build(
        [*batch, *map(whole, spec.shape[n:])],
        [*((image, reads) for image in images), *((w, []) for w in weights)],
        _batch_changes,
    )


def refuse(builder: GraphBuilder[Spec], *operands: Array) -> Array:
    operation = builder.operation
    raise TypeError(
        f"{operation.name} cannot stay lazy on Dask arrays. Compute {' and '.join(operation.data)} "
        "first, or call it on each part of the batch and add the results."
    )
