"""Gradients of the ops in ops/elementary.py."""
