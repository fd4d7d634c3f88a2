"""The axes of an image in a spec's layout, and the fields of a spec for a block of one."""

from collections.abc import Sequence
from typing import Any

from convkit._args.layout import in_column_order
from convkit._backends.dask.pieces import Piece
from convkit._backends.specs import Col2imSpec, ConvSpec, Im2colSpec, ImageSpec, Spec, WindowSpec
from convkit.geometry import Geometry


def arranged(spec: ImageSpec, batch: Sequence[Any], channel: Any, spatial: Sequence[Any]) -> Any:
    """One item for each axis of an image, in the spec's layout."""
    return (*batch, *spatial, channel) if spec.channels_last else (*batch, channel, *spatial)


def taken_apart(spec: ImageSpec, items: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The batch, channel and spatial items of an image's axes."""
    n = len(spec.batch)
    if spec.channels_last:
        return items[:n], items[-1], items[n:-1]
    return items[:n], items[n], items[n + 1 :]


def as_columns(
    spec: Im2colSpec | Col2imSpec,
    batch: Sequence[Any],
    channel: Any,
    taps: Sequence[Any],
    windows: Sequence[Any],
) -> list[Any]:
    """One item for each axis of the columns, in the spec's order."""
    return list(in_column_order(spec.order, batch, channel, taps, windows))


def spatial_axes(spec: Spec) -> range:
    """Of the image; for `pad`, every axis."""
    if isinstance(spec, ImageSpec):
        return taken_apart(spec, range(len(spec.image_shape)))[2]
    return range(len(spec.shape))


def _local_geometry(g: Geometry, pieces: Sequence[Piece]) -> Geometry:
    local = Geometry(
        [piece.size for piece in pieces],
        g.kernel_size,
        stride=g.stride,
        padding=[(piece.pads[0], piece.pads[1] + piece.overhang) for piece in pieces],
        dilation=g.dilation,
    )
    if any(piece.overhang for piece in pieces):
        # `ceil_mode` itself would drop a last window that starts on cropped cells.
        axes = (a._replace(high=piece.pads[1]) for a, piece in zip(local._axes, pieces))
        return Geometry._of(axes, ceil_mode=True)
    return local


def image_fields(spec: ImageSpec, shape: Any, pieces: Sequence[Piece] = ()) -> dict[str, Any]:
    """For a block whose image has `shape`. Without `pieces`, its planes are whole."""
    batch, channels, _ = taken_apart(spec, shape)
    fields = {"image_shape": shape, "batch": batch, "channels": channels}
    if pieces and isinstance(spec, WindowSpec):
        fields["geometry"] = _local_geometry(spec.geometry, pieces)
    return fields


def conv_fields(spec: ConvSpec, image: Any, other: Any, pieces: Sequence[Piece]) -> dict[str, Any]:
    """`image_fields` for a convolution, whose forward result has the shape `other`."""
    fields, filters = image_fields(spec, image, pieces), taken_apart(spec, other)[1]
    groups = spec.groups * (fields["channels"] + filters) // max(spec.channels + spec.filters, 1)
    return {**fields, "filters": filters, "groups": max(groups, 1)}
