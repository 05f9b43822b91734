"""Primitives, and the public functions composed of them. Each file's `__all__` lists what it adds to `at`."""
