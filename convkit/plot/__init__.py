"""Pictures of a `Geometry` or a `Stack`. Drawing one needs matplotlib."""

from convkit.plot._figure import geometry

__all__ = ["geometry"]
