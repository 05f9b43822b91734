"""Property tests for ops and their gradients. This package needs Hypothesis: install autotape[testing]."""

from autotape.testing.checks import PROPERTY_NAMES, check_gradients, check_op
from autotape.testing.report import Report
from autotape.testing.strategies import axes, broadcastable_shapes, indices, matrices, shapes, tensors

__all__ = [
    "PROPERTY_NAMES",
    "Report",
    "axes",
    "broadcastable_shapes",
    "check_gradients",
    "check_op",
    "indices",
    "matrices",
    "shapes",
    "tensors",
]
