"""Questions about dtypes and shapes."""

__all__: list[str] = []
