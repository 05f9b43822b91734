"""Loading and launching native code: the cache, the worker pool and the launchers."""
