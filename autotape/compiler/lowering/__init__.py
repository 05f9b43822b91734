"""From a graph to a plan: stages, their fusion into kernels, and memory."""
