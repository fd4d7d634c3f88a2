"""Open a Zarr array or an OME-Zarr image (0.4 or 0.5), and make another of the same kind."""

import copy
from typing import NamedTuple

import zarr


class Volume(NamedTuple):
    array: zarr.Array
    axes: tuple  # to be filtered
    image: dict | None  # the attributes of an OME-Zarr image whose only level is `array`


def _is_space(axis):
    """An axis need not state its type, and may have a type of its own. Its name then decides."""
    if axis.get("type") in ("space", "time", "channel"):
        return axis["type"] == "space"
    return axis["name"].lower() in ("z", "y", "x")


def _finest_level(group):
    attributes = copy.deepcopy(group.attrs.asdict())
    ome = attributes.get("ome", attributes)  # Version 0.5 nests what 0.4 keeps at the top.
    if "multiscales" not in ome:
        members = ", ".join(sorted(group.keys())[:5]) or "none"
        raise ValueError(f"it is a group, but no OME-Zarr image. Give a member's path: {members}")
    try:
        pyramid = ome["multiscales"][0]
        ome["multiscales"], pyramid["datasets"] = [pyramid], pyramid["datasets"][:1]
        path = pyramid["datasets"][0]["path"]
        space = [_is_space(axis) for axis in pyramid["axes"]]
    except (LookupError, TypeError, AttributeError):
        raise ValueError("its multiscales lack the axes or datasets of version 0.4") from None
    array = group.get(path)
    if not isinstance(array, zarr.Array):
        raise ValueError(f"its finest level, {path!r}, is missing")
    if len(space) != array.ndim or not any(space):
        raise ValueError(
            f"its level has {array.ndim} axes, and it names {len(space)}, {sum(space)} in space"
        )
    return Volume(array, tuple(i for i, is_space in enumerate(space) if is_space), attributes)


def open_volume(path):
    """An array with its last three axes, or an image's finest level with its space axes."""
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        volume = _finest_level(node)
    else:
        volume = Volume(node, tuple(range(node.ndim))[-3:], None)
    array = volume.array
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise ValueError(f"it holds {array.dtype} {array.shape}, and not real numbers along axes")
    return volume


def with_axes(volume, axes):
    """`volume`, to be filtered along these axes instead."""
    ndim = volume.array.ndim
    allowed = range(ndim) if volume.image is None else volume.axes
    chosen = tuple(axis + ndim if axis < 0 else axis for axis in axes)
    if len(set(chosen) & set(allowed)) < len(chosen):
        kind = "axes" if volume.image is None else "space axes"
        raise ValueError(f"name each once, among the {kind} {' '.join(map(str, allowed))}")
    return volume._replace(axes=chosen)


def create_like(volume, path, dtype):
    """An empty array with `volume`'s chunks and attributes, in an image if `volume` is in one."""
    array, version = volume.array, volume.array.metadata.zarr_format
    options = {"shape": array.shape, "chunks": array.chunks, "dtype": dtype}
    options["attributes"] = array.attrs.asdict()
    if version == 3:
        options["dimension_names"] = array.metadata.dimension_names
    if volume.image is None:
        return zarr.create_array(path, zarr_format=version, **options)
    if version == 2:  # OME-Zarr 0.4 keeps chunks in nested folders.
        options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
    image = zarr.create_group(path, zarr_format=version, attributes=volume.image)
    return image.create_array(array.path, **options)
