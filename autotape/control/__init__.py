"""Ops that hold graphs, each with its staging, pruning, batching and gradient."""
