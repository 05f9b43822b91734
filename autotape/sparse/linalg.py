"""Solvers of sparse linear systems, under SciPy's names."""

__all__: list[str] = []
