"""Gradients of the ops in ops/contractions.py."""
