"""Sparse arrays: their patterns, their ops, and the classes that users hold."""

from autotape.ops.numpy.sparse import formats

__all__ = ["formats"]  # whose classes register themselves
