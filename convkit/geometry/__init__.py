"""Shapes, pads and index maps of sliding windows: integers only, no tensors."""

from convkit.geometry._convolve import ConvolveGeometry
from convkit.geometry._geometry import Geometry
from convkit.geometry._maps import ConvolveMaps
from convkit.geometry._migraphx import calc_dyn_auto_pad, calculate_padding, compute_padded_shape
from convkit.geometry._stack import Stack

__all__ = [
    "ConvolveGeometry",
    "ConvolveMaps",
    "Geometry",
    "Stack",
    "calc_dyn_auto_pad",
    "calculate_padding",
    "compute_padded_shape",
]
