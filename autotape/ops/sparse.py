"""The product of a constant sparse matrix and a tensor."""

__all__: list[str] = []
