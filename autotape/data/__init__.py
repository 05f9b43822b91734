"""Feeding data to a training loop."""

from autotape.data.batching import batches
from autotape.data.prefetching import prefetch

__all__ = ["batches", "prefetch"]
