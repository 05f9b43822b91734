"""Gradients of the ops in ops/cumulative.py."""
