"""The convolutions, as matrix products over a few taps at a time.

Images are worked on as (groups, channels of a group, batch, *spatial), so that each subkernel
is one stack of products, with no broadcasting.
"""

import math
from collections.abc import Iterator, Sequence

from convkit._args.basic import Array, Shape
from convkit._backends.portable import cells, windows
from convkit._backends.portable.ending import end
from convkit._backends.portable.library import Library
from convkit._backends.portable.windows import Slide
from convkit._backends.specs import ConvSpec

# Longer sums are split, because a library may add their terms one by one.
_LONGEST_SUM = 4096
# A depthwise kernel of up to this many taps is applied tap by tap, which compilers fuse.
FUSED_TAPS = 64


def product(lib: Library, a: Array, b: Array) -> Array:
    """(..., m, k) times (..., k, n)."""
    xp, k = lib.xp, a.shape[-1]
    if k == 1:
        return a * b
    if k < 2 * _LONGEST_SUM:
        return lib.matmul(a, b)
    parts, rest = divmod(k, _LONGEST_SUM)
    split = []
    for matrix, axis in ((a, -1), (b, -2)):
        shape = cells.resized(matrix.shape, axis, parts, _LONGEST_SUM)
        split.append(xp.reshape(cells.cut(matrix, axis, 0, k - rest), shape))
    partial = lib.matmul(cells.move_axis(lib, split[0], -2, -3), split[1])
    total = xp.sum(cells.move_axis(lib, partial, -3, -1), axis=-1, dtype=a.dtype)
    if not rest:
        return total
    return total + lib.matmul(cells.cut(a, -1, k - rest, rest), cells.cut(b, -2, k - rest, rest))


def _grouped(lib: Library, spec: ConvSpec, image: Array) -> Array:
    ndim = spec.geometry.ndim
    image = lib.cast(image, lib.summing(spec.dtype))
    image = cells.move_axis(lib, image, -1 if spec.channels_last else -1 - ndim, 0)
    shape = (spec.groups, image.shape[0] // spec.groups, math.prod(spec.batch))
    return lib.xp.reshape(image, (*shape, *image.shape[-ndim:]))


def _result(
    lib: Library,
    spec: ConvSpec,
    image: Array,
    channels: int,
    spatial: Shape,
    bias: Array,
    add: Array = None,
) -> Array:
    """The inverse of `_grouped`, plus a bias of (channels,) or (channels, *spatial), and ended."""
    image = lib.xp.reshape(image, (channels, *spec.batch, *spatial))
    if bias is not None:
        per_cell = tuple(bias.shape[1:]) or (1,) * len(spatial)
        shape = (channels, *[1] * len(spec.batch), *per_cell)
        image = image + lib.xp.reshape(lib.cast(bias, image.dtype), shape)
    axis = -1 if spec.channels_last else len(spec.batch)
    image = cells.move_axis(lib, image, 0, axis)
    if spec.activation or add is not None:
        image = end(lib, spec, image, add)
    return lib.finish(image, spec.dtype)


def _flipped(lib: Library, spec: ConvSpec, w: Array) -> Array:
    return lib.xp.flip(w, axis=tuple(range(-spec.geometry.ndim, 0))) if spec.flip else w


def _window_count(spec: ConvSpec) -> int:
    return math.prod(spec.batch) * math.prod(spec.geometry.output_shape)


def _subkernels(spec: ConvSpec) -> Iterator[tuple[Slide, ...]]:
    taps = math.prod(spec.geometry.kernel_size)
    size = cells.taps_per_subkernel(taps, spec.channels * _window_count(spec))
    if spec.channels == spec.filters == spec.groups and taps <= FUSED_TAPS:
        size = 1
    return windows.subkernels(windows.slides(spec.geometry), size)


def _matrix_shape(spec: ConvSpec, subkernel: Sequence[Slide]) -> Shape:
    """(groups, filters of a group, inputs that a filter has in `subkernel`)."""
    inputs = spec.channels // spec.groups * math.prod(windows.taps_shape(subkernel))
    return spec.groups, spec.filters // spec.groups, inputs


def _extended(lib: Library, spec: ConvSpec, x: Array) -> Array:
    return windows.extend(lib, _grouped(lib, spec, x), spec.geometry, spec.mode, spec.fill)


def _columns(lib: Library, spec: ConvSpec, x: Array, subkernel: Sequence[Slide]) -> Array:
    """(groups, inputs, batch * windows), from an extended image."""
    groups, _, inputs = _matrix_shape(spec, subkernel)
    columns = cells.move_axis(lib, windows.unfold(lib, x, subkernel), 2, 2 + len(subkernel))
    return lib.xp.reshape(columns, (groups, inputs, _window_count(spec)))


def _rows(lib: Library, spec: ConvSpec, y: Array) -> Array:
    """(groups, filters of a group, batch * windows)."""
    shape = (spec.groups, spec.filters // spec.groups, _window_count(spec))
    return lib.xp.reshape(_grouped(lib, spec, y), shape)


def conv(lib: Library, spec: ConvSpec, x: Array, w: Array, bias: Array, add: Array) -> Array:
    x = _extended(lib, spec, x)
    w = _flipped(lib, spec, lib.cast(w, x.dtype))
    total = None
    for subkernel in _subkernels(spec):
        matrix = lib.xp.reshape(windows.taps_of(w, subkernel), _matrix_shape(spec, subkernel))
        term = product(lib, matrix, _columns(lib, spec, x, subkernel))
        total = term if total is None else total + term
    return _result(lib, spec, total, spec.filters, spec.geometry.output_shape, bias, add)


def conv_transpose(
    lib: Library, spec: ConvSpec, y: Array, w: Array, bias: Array, add: Array
) -> Array:
    xp, g = lib.xp, spec.geometry
    y = _rows(lib, spec, y)
    w = _flipped(lib, spec, lib.cast(w, y.dtype))
    if spec.conjugate:
        w = xp.conj(w)
    total = None
    for subkernel in _subkernels(spec):
        matrix = xp.reshape(windows.taps_of(w, subkernel), _matrix_shape(spec, subkernel))
        shape = (
            spec.channels,
            *windows.taps_shape(subkernel),
            math.prod(spec.batch),
            *g.output_shape,
        )
        columns = xp.reshape(product(lib, xp.matrix_transpose(matrix), y), shape)
        term = windows.fold(lib, cells.move_axis(lib, columns, 1 + g.ndim, 1), subkernel)
        total = term if total is None else total + term
    image = windows.retract(lib, total, g, spec.mode)
    return _result(lib, spec, image, spec.channels, g.spatial_shape, bias, add)


def conv_grad_weight(lib: Library, spec: ConvSpec, dy: Array, x: Array) -> Array:
    xp = lib.xp
    dy, x = _rows(lib, spec, dy), _extended(lib, spec, x)
    if spec.conjugate:
        x = xp.conj(x)
    parts = []
    for subkernel in _subkernels(spec):
        part = product(lib, dy, xp.matrix_transpose(_columns(lib, spec, x, subkernel)))
        parts.append(xp.reshape(part, (*spec.shape[:2], math.prod(windows.taps_shape(subkernel)))))
    # Each subkernel is a run of taps in C order.
    w = xp.reshape(xp.concat(parts, axis=-1), spec.shape)
    return lib.finish(_flipped(lib, spec, w), spec.dtype)


def local_conv(lib: Library, spec: ConvSpec, x: Array, w: Array, bias: Array) -> Array:
    xp, output = lib.xp, spec.geometry.output_shape
    x = _extended(lib, spec, x)
    w = lib.cast(w, x.dtype)
    batch, places = math.prod(spec.batch), math.prod(output)
    total = None
    for subkernel in _subkernels(spec):
        _, filters, inputs = _matrix_shape(spec, subkernel)
        matrices = xp.reshape(windows.taps_of(w, subkernel), (filters, places, inputs))
        columns = xp.reshape(_columns(lib, spec, x, subkernel), (inputs, batch, places))
        term = product(
            lib, xp.permute_dims(matrices, (1, 0, 2)), xp.permute_dims(columns, (2, 0, 1))
        )
        total = term if total is None else total + term
    return _result(lib, spec, xp.permute_dims(total, (1, 2, 0)), spec.filters, output, bias)
