"""Running a function of one example on a whole batch. Importing this package registers the rules."""

from autotape.batching import control, rules

__all__ = ["control", "rules"]
