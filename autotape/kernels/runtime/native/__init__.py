"""The runtime's own native code, and all use of Python's and NumPy's C APIs from it."""
