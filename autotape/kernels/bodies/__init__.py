"""The numba source of the hand-written kernels. It is imported only when one of them must be compiled."""
