"""Rewrites the source of a function, so that all that it does goes through hooks."""
