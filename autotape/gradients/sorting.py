"""Gradients of the ops in ops/sorting.py."""
