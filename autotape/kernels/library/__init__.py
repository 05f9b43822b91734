"""The kernels, each with the code that plans its launches."""
