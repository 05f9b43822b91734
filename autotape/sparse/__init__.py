"""Sparse arrays with differentiable values on a fixed pattern, under SciPy's names."""

__all__: list[str] = []
