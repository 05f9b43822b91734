"""The methods of ufuncs, such as `np.add.reduce`."""

__all__: list[str] = []
