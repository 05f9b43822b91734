"""Reads users' Python, so that a trace sees its branches, loops, writes and state."""
