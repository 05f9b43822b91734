"""The numba source of the hand-written kernels. It is imported only when one of them must be compiled.

A kernel must be unable to raise: that would call numba's runtime, which a warm process does not load.
So where the step of a `range` is computed, `max(step, 1)` shows LLVM that it is not zero.
"""
