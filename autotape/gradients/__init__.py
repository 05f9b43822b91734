"""The backward rules of the ops in the files of the same names. Importing a file registers its rules.

Those of `at.linalg`, `at.special` and `at.fft` load with these modules.
"""

from autotape.gradients import custom, nn, numpy, sparse

__all__ = ["custom", "nn", "numpy", "sparse"]
