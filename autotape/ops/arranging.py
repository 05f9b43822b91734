"""Joining, splitting, flipping and repeating."""

__all__: list[str] = []
