"""The source of the hand-written kernels. It is imported only when one of them must be compiled.

Those of a training step emit their IR themselves. The others are numba functions, which must be unable to
raise: that would call numba's runtime, which a warm process does not load.
"""
