"""Declarations of the primitives, and the public functions composed of them. One family to a file."""
