"""`pad`, `im2col` and `col2im`."""

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._backends.portable import cells, windows
from convkit._backends.portable.library import Library
from convkit._backends.specs import Col2imSpec, Im2colSpec, PadSpec


def pad(lib: Library, spec: PadSpec, x: Array) -> Array:
    # Crop every axis first, so that no step is larger than the result.
    for axis, (low, high) in enumerate(spec.pads, -x.ndim):
        kept = max(x.shape[axis] + min(low, 0) + min(high, 0), 0)
        x = cells.cut(x, axis, max(-low, 0), kept)
    for axis, (low, high) in enumerate(spec.pads, -x.ndim):
        pads = (max(low, 0), max(high, 0))
        x = windows.pad_axis(lib, x, axis, pads, spec.shape[axis], spec.mode, spec.fills[axis])
    return x


def _column_axes(spec: Im2colSpec | Col2imSpec) -> Shape:
    """The permutation that takes columns from CFO to the spec's order."""
    c, ndim = len(spec.batch), spec.geometry.ndim
    taps = range(c + 1, c + 1 + ndim)
    parts = {"C": range(c, c + 1), "F": taps, "O": range(taps.stop, taps.stop + ndim)}
    return (*range(c), *(axis for letter in spec.order for axis in parts[letter]))


def im2col(lib: Library, spec: Im2colSpec, x: Array) -> Array:
    g = spec.geometry
    x = cells.channels_first(lib, x, g.ndim, spec.channels_last)
    x = windows.extend(lib, x, g, spec.mode, spec.fill)
    return lib.xp.permute_dims(windows.unfold(lib, x, windows.slides(g)), _column_axes(spec))


def col2im(
    lib: Library, spec: Col2imSpec, cols: Array, weights: Array, start: Array = None
) -> Array:
    """Under `spec.accumulate`, the sum is added to `start`, which is left as it is."""
    xp, g, dtype = lib.xp, spec.geometry, lib.summing(spec.dtype)
    axes = _column_axes(spec)
    cols = xp.permute_dims(lib.cast(cols, dtype), tuple(map(axes.index, range(len(axes)))))

    def summed(columns: Array) -> Array:
        return windows.retract(lib, windows.fold(lib, columns, windows.slides(g)), g, spec.mode)

    if spec.mean:
        blend = lib.cast(np.ones(g.kernel_size) if weights is None else weights, dtype)
        blend = xp.reshape(blend, (*g.kernel_size, *[1] * g.ndim))
        totals = summed(xp.broadcast_to(blend, (*g.kernel_size, *g.output_shape)))
        uncovered = totals == 0
        image = summed(cols if weights is None else cols * blend)
        image = image / xp.where(uncovered, xp.ones_like(totals), totals)
        # Without a fill, only traced weights can get here with a zero total.
        fill = lib.constant(np.array(np.nan) if spec.fill is None else spec.fill, dtype)
        image = xp.where(uncovered, fill, image)
    else:
        image = summed(cols)
    image = cells.restore_layout(lib, image, g.ndim, spec.channels_last)
    return lib.finish(image if start is None else image + lib.cast(start, dtype), spec.dtype)
