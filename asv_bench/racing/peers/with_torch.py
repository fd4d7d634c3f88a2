"""torch, in eager mode. Channels-last rows use its channels-last memory format."""

import functools
import math

import numpy as np
import torch
from torch.nn import functional

from racing.peers import Entry
from racing.peers.with_numpy import column_axes, tap_slices

VERSION = torch.__version__
_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def _lowering(row, x):
    inner = row.ndim + 1 - row.spatial_axes[-1]
    widths = (0, 0) * inner + (row.padding,) * (2 * row.ndim)
    # F.unfold and F.fold take two spatial axes, so a signal gets a unit one.
    native = row.ndim <= 2 and row.order == "CFO" and not row.channels_last
    unit = (1,) * (2 - row.ndim)
    kernel, spatial = unit + row.kernel, unit + row.spatial
    window = dict(row.window, padding=(0,) * len(unit) + (row.padding,) * row.ndim)
    axes = column_axes(row)

    if row.op == "im2col":

        def views():
            y = functional.pad(x, widths) if row.padding else x
            for axis, k in zip(row.spatial_axes, row.kernel):
                y = y.unfold(axis, row.dilation * (k - 1) + 1, row.stride)[..., :: row.dilation]
            return y.permute(axes).contiguous()

        yield Entry("Tensor.unfold", views)
        if native:
            image = x.reshape(*row.x[:2], *spatial)
            yield Entry("F.unfold", lambda: functional.unfold(image, kernel, **window))
        return

    taps, columns = list(tap_slices(row)), x.permute(*np.argsort(axes))
    padded = [n + 2 * row.padding * (axis in row.spatial_axes) for axis, n in enumerate(row.x)]

    def scatter():
        image = x.new_zeros(padded)
        for tap, cells in taps:
            image[cells].add_(columns[(..., *tap)])
        return functional.pad(image, [-width for width in widths])

    yield Entry("slices", scatter)
    if native:
        flat = x.reshape(row.x[0], -1, math.prod(row.output))
        yield Entry("F.fold", lambda: functional.fold(flat, spatial, kernel, **window))


def entries(row, operands, threads):
    torch.set_num_threads(threads)
    tensors = [torch.as_tensor(array) for array in operands]
    if row.op in ("im2col", "col2im"):
        yield from _lowering(row, tensors[0])
        return
    if row.ndim > 3:
        return

    def image(tensor):
        return tensor.movedim(-1, 1) if row.channels_last else tensor

    def weights(tensor):
        return image(tensor.movedim(1, -1).contiguous()) if row.channels_last else tensor

    def entry(function, *arguments, **options):
        def to_numpy(y):
            is_image = row.channels_last and row.op != "conv_grad_weight"
            return (y.movedim(1, -1) if is_image else y).numpy()

        return Entry(
            function.__name__, functools.partial(function, *arguments, **options), to_numpy
        )

    x, rank = image(tensors[0]), f"{row.ndim}d"
    options = dict(row.window, groups=row.groups)
    if row.op == "pad" and row.mode in _MODES:
        yield entry(functional.pad, x, (row.padding,) * (2 * row.ndim), _MODES[row.mode])
    elif row.op == "max_pool":
        yield entry(getattr(functional, f"max_pool{rank}"), x, row.kernel, **row.window)
    elif row.op == "avg_pool" and row.dilation == 1:
        pool = getattr(functional, f"avg_pool{rank}")
        yield entry(pool, x, row.kernel, row.stride, row.padding, count_include_pad=False)
    elif row.op == "conv":
        yield entry(getattr(functional, f"conv{rank}"), x, weights(tensors[1]), **options)
    elif row.op == "conv_grad_input":
        w, shape = weights(tensors[1]), (row.x[0], row.channels, *row.spatial)
        yield entry(getattr(torch.nn.grad, f"conv{rank}_input"), shape, w, x, **options)
        transpose = getattr(functional, f"conv_transpose{rank}")
        yield entry(transpose, x, w.conj(), output_padding=row.unreached, **options)
    elif row.op == "conv_grad_weight":
        gradient = getattr(torch.nn.grad, f"conv{rank}_weight")
        yield entry(gradient, image(tensors[1]), row.w_shape, x, **options)
