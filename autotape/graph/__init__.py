"""Graphs of ops: tracing, shape rules, pruning and evaluation."""
