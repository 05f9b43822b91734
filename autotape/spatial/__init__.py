"""Distances between points, under SciPy's names."""

from autotape.spatial import distance
from autotape.spatial.matrix import distance_matrix

__all__ = ["distance", "distance_matrix"]
