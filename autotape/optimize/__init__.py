"""Roots and minima that can be differentiated, under SciPy's names."""

__all__: list[str] = []
