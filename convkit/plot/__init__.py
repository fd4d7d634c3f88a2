"""Pictures of a `Geometry`. Drawing one needs matplotlib."""

from convkit.plot._figure import geometry

__all__ = ["geometry"]
