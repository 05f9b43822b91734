"""Products of tensors, and convolutions of sequences."""

__all__: list[str] = []
