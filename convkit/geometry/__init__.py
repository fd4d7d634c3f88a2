"""Shapes, pads and index maps of sliding windows: integers only, no tensors."""

from convkit.geometry._geometry import Geometry

__all__ = ["Geometry"]
