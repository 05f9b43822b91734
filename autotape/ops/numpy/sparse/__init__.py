"""Sparse arrays: their patterns, their ops, and the classes that users hold."""
