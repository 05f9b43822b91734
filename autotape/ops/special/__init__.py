"""The ops behind `at.special`."""
