"""Filters and convolutions of signals, under SciPy's names."""

__all__: list[str] = []
