"""Time and peak memory of `ConvolveGeometry`'s maps, `convkit.mapped` and `TensorShape`."""

from functools import partial

import convkit as ck

from .workloads import random

_layer = partial(ck.ConvolveGeometry, kernel_shape=(3, 7, 7), map_count=64, stride=(3, 2, 2))
_SAME = {"auto_pad": (False, True, True)}

# Each entry makes a new geometry, which has no maps yet.
GEOMETRIES = {
    "first layer": partial(_layer, (3, 224, 224)),
    "first layer, padded": partial(_layer, (3, 224, 224), **_SAME),
    "ten times the pixels": partial(_layer, (3, 708, 708), **_SAME),
    "along the channels": partial(ck.ConvolveGeometry, (64, 56, 56), (5, 3, 3), auto_pad=True),
    "unshared": partial(
        ck.ConvolveGeometry, (16, 32, 32), (16, 3, 3), map_count=16, sharing=False, **_SAME
    ),
}

_OPERANDS = {
    "conv": ("x", "w"),
    "conv_grad_input": ("dy", "w"),
    "conv_grad_weight": ("dy", "x"),
    "max_pool": ("x",),
    "max_pool_grad": ("dy", "x"),
    "avg_pool": ("x",),
    "avg_pool_grad": ("dy",),
}


class Maps:
    param_names = ("geometry",)
    params = (list(GEOMETRIES),)

    def time_geometry(self, geometry):
        GEOMETRIES[geometry]()

    def time_maps(self, geometry):
        return GEOMETRIES[geometry]().maps

    def peakmem_maps(self, geometry):
        return GEOMETRIES[geometry]().maps


class Mapped:
    param_names = ("function", "geometry")
    params = (list(_OPERANDS), ["first layer, padded", "along the channels", "unshared"])

    def setup(self, function, geometry):
        g = GEOMETRIES[geometry]()
        shapes = {
            "x": (8, *g.input_shape),
            "dy": (8, *g.output_shape),
            "w": (g.kernel_count, *g.kernel_shape),
        }
        operands = [random(shapes[name]) for name in _OPERANDS[function]]
        self.call = partial(getattr(ck.mapped, function), *operands, g)
        self.call()  # builds the maps

    def time_call(self, function, geometry):
        self.call()

    def peakmem_call(self, function, geometry):
        self.call()


class Shapes:
    def setup(self):
        self.shape, self.other = ck.TensorShape(224, 224, 3, 8), ck.TensorShape(224, 1, 3)

    def time_construct(self):
        ck.TensorShape(224, 224, 3, 8)

    def time_edit(self):
        self.shape.copy().set(4, 2).collapse(2).shift_right(1).remove_dimension(0)

    def time_total_size(self):
        self.shape.total_size()

    def time_broadcast(self):
        ck.TensorShape.broadcast_shape(self.shape, self.other)
