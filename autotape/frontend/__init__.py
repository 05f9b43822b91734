"""Reads users' Python, so that a trace sees its branches, its loops, its writes and the state that it uses."""
