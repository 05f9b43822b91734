"""The backward rules of the ops in the files of the same names. Importing this package registers them.

Those of the modules that load lazily are imported by those modules.
"""

from autotape.gradients import (
    activations,
    contractions,
    control,
    cumulative,
    custom,
    elementary,
    elementwise,
    forward,
    indexing,
    matrices,
    normalise,
    products,
    reductions,
    shapes,
    softmax,
    sorting,
    sparse,
)

__all__ = [
    "activations",
    "contractions",
    "control",
    "cumulative",
    "custom",
    "elementary",
    "elementwise",
    "forward",
    "indexing",
    "matrices",
    "normalise",
    "products",
    "reductions",
    "shapes",
    "softmax",
    "sorting",
    "sparse",
]
