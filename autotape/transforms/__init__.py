"""Functions that take a function and give another."""
