"""Gradients of the ops in ops/sparse.py."""
