"""Distances between points, under SciPy's names."""

from autotape.spatial import distance

__all__ = ["distance"]
