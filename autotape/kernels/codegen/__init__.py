"""Writing native code: an IR builder, the formulas of elementwise ops, and vectors for numba."""
