"""Differences, integrals, interpolation and polynomials."""

__all__: list[str] = []
