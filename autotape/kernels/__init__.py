"""Native code: arrays in, arrays out. Nothing here knows of tensors or tapes.

Importing these modules loads neither numba nor LLVM; the first launch of a kernel does what it needs.
"""
