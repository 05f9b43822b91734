"""The ops behind `at.nn`."""
