"""What ``convkit explain`` prints and draws."""

import argparse
import io
import json
import os
import sys
from typing import Any

from convkit import conventions
from convkit._args.basic import is_sequence
from convkit.geometry import Geometry, Stack
from convkit.geometry._explain import joined, unread_cells
from convkit.geometry._rules import span_of
from convkit.plot._figure import detached

_SPATIAL_ONLY = "leave out the batch and channel axes: 1x3x224x224 becomes 224x224."
_IF_WHOLE = f"If the shape is a whole array's, {_SPATIAL_ONLY}"


def _layers(settings: list[tuple[str, Any] | None]) -> list[dict[str, Any]]:
    """`Geometry`'s arguments for each layer. Of a repeated option, the last counts."""
    layers: list[dict[str, Any]] = [{}]
    for setting in settings:
        if setting is None:
            layers.append({})
        else:
            layers[-1].update([setting])
    for number, layer in enumerate(layers):
        if "kernel_size" not in layer:
            raise ValueError(f"layer {number} has no -k. Give one before and after each --then.")
    return layers


def _seems_whole(shape: list[int], layer: dict[str, Any]) -> bool:
    """Whether a window for every axis is longer than some, as it is than a batch or channels."""
    kernel, dilation = layer["kernel_size"], layer.get("dilation", 1)
    if len(shape) < 3 or is_sequence(kernel) or is_sequence(dilation):
        return False
    return bool(min(shape) < span_of(kernel, dilation) <= max(shape))


def _resolve(shape: list[int], layers: list[dict[str, Any]]) -> Geometry | Stack:
    kernel = next(filter(is_sequence, (layer["kernel_size"] for layer in layers)), shape)
    if len(shape) > 2 and len(shape) - len(kernel) in (1, 2):
        raise ValueError(
            f"the shape {joined(shape)} has {len(shape)} axes, but kernel_size={tuple(kernel)} "
            f"has {len(kernel)}. Give only spatial lengths, and {_SPATIAL_ONLY}"
        )
    for pads in (layer.get("padding") for layer in layers):
        if isinstance(pads, list) and len(pads) == 1 < len(shape) and is_sequence(pads[0]):
            each = ",".join([joined(pads[0], ":")] * len(shape))
            raise ValueError(f"the padding is for one axis of {len(shape)}. For each, type {each}.")
    try:
        return Stack(shape, layers) if layers[1:] else Geometry(shape, **layers[0])
    except ValueError as error:
        if any(_seems_whole(shape, layer) for layer in layers):
            raise ValueError(f"{error} {_IF_WHOLE}") from None
        raise


def _warn(text: str) -> None:
    print(f"convkit: warning: {text}", file=sys.stderr)


def _save(subject: Geometry | Stack, path: str) -> None:
    """Draw in memory first, so that a failure leaves the file as it was."""
    if not os.path.basename(path).strip(" ."):
        raise ValueError(f"--plot {path!r} names no file. Give one, such as windows.png.")
    figure, stream = detached(subject), io.BytesIO()
    kind = os.path.splitext(path)[1][1:]
    if not kind:
        kind = figure.canvas.get_default_filetype()
        path = f"{path.rstrip('.')}.{kind}"
    try:
        figure.savefig(stream, format=kind, dpi=150)
        with open(path, "wb") as file:
            file.write(stream.getvalue())
    except Exception as error:  # Each of matplotlib's formats has its own kinds, as LaTeX's shows.
        raise ValueError(f"--plot cannot save {path!r}: {error}") from None


def _facts(g: Geometry, layer: dict[str, Any]) -> dict[str, Any]:
    fields = ("spatial_shape", "kernel_size", "stride", "dilation", "ceil_mode", "pads")
    table = conventions.compare(g.spatial_shape, **layer)
    return {
        **{field: getattr(g, field) for field in (*fields, "output_shape")},
        "unread": [unread_cells(axis) for axis in g._axes],
        "frameworks": {name: outcome._asdict() for name, outcome in table.items()},
    }


def _report(subject: Geometry | Stack, layers: list[dict[str, Any]], as_json: bool) -> str:
    if isinstance(subject, Geometry):
        if as_json:
            return json.dumps(_facts(subject, layers[0]))
        return f"{subject.explain()}\n\n{conventions.compare(subject.spatial_shape, **layers[0])}"
    if not as_json:
        return subject.explain()
    fields = ("spatial_shape", "output_shape", "receptive_field", "stride")
    totals = {field: getattr(subject, field) for field in fields}
    return json.dumps({**totals, "layers": list(map(_facts, subject.layers, layers))})


def explain(args: argparse.Namespace) -> None:
    """Describe one layer as a `Geometry`, and several as a `Stack`."""
    layers = _layers(args.settings)
    shape = [n for part in args.shape for n in part]
    subject = _resolve(shape, layers)
    report = _report(subject, layers, args.json)
    if args.plot is not None:
        _save(subject, args.plot)
    if sum(key == "kernel_size" for key, _ in filter(None, args.settings)) > len(layers):
        _warn("-k is repeated, and only the last counts. Put --then between layers.")
    if len(shape) > 3 and _seems_whole(shape, layers[0]):
        _warn(f"all {len(shape)} axes are taken as spatial. {_IF_WHOLE}")
    print(report)
