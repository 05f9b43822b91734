"""The backward rules of the ops in the files of the same names. Importing this package registers them."""

from autotape.gradients import (
    activations,
    control,
    custom,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    softmax,
)

__all__ = [
    "activations",
    "control",
    "custom",
    "elementwise",
    "indexing",
    "products",
    "reductions",
    "shapes",
    "softmax",
]
