"""Operands and results as the arithmetic kernels see them: (batch, channels, *spatial)."""

import math

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType
from convkit._backends.cuda.gather import aligned
from convkit._backends.cuda.plan import View, dense_image
from convkit._backends.specs import ImageSpec

_WIDEST_CELL = 16  # bytes


def one_batch_axis(spec: ImageSpec, array: Array) -> Array:
    """`array` with exactly one batch axis. It is copied only if its batch axes do not merge."""
    array = aligned(array)
    if len(spec.batch) == 1:
        return array
    return array.reshape((math.prod(spec.batch), *array.shape[len(spec.batch) :]))


def operand(spec: ImageSpec, array: Array) -> tuple[Array, View]:
    """A device image in the layout of `spec`: the array to pass to a kernel, and its view."""
    layout = (array.dtype, array.shape, array.strides, array.data.ptr % _WIDEST_CELL)
    if view := spec.plans.get(layout):
        return array, view
    image = one_batch_axis(spec, array)
    view = View.of(image).channels_first(spec.channels_last)
    return image, spec.plans.put(layout, view) if image is array else view


def result_view(spec: ImageSpec, dtype: DType, channels: int, spatial: Shape) -> View:
    """The view of a C-contiguous image with the batch and layout of `spec`."""
    return dense_image(dtype, (math.prod(spec.batch), channels, *spatial), spec.channels_last)
