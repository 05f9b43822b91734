"""The backward rules of the ops in the files of the same names. Importing this package registers them."""

from autotape.gradients import (
    activations,
    custom,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    softmax,
)

__all__ = ["activations", "custom", "elementwise", "indexing", "products", "reductions", "shapes", "softmax"]
