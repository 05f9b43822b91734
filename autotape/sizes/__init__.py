"""Sizes that are not one known number, and arithmetic on shapes that may hold them."""
