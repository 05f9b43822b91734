"""Calls: of the user's functions, of built-in ones, and of libraries."""
