"""The ops behind `at.linalg`."""
