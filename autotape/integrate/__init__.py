"""Differential equations and integrals, under SciPy's names."""

__all__: list[str] = []
