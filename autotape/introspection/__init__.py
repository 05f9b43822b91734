"""Looks into Python functions: whose they are, and what they may read."""
