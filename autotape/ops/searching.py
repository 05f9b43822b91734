"""Searching, counting and sets."""

__all__: list[str] = []
