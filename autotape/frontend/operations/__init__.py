"""Attributes, items, operators, iteration and text, with the meaning that Python gives them."""
