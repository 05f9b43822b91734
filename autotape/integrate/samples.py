"""Integrals of values at given points."""

__all__: list[str] = []
