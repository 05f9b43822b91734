"""How each op is written in ONNX. Importing a file enters its rules in the tables of scope.py."""

from autotape.export.rules import (  # noqa: F401
    attention,
    control,
    elementary,
    elementwise,
    indexing,
    layers,
    reductions,
    windows,
)
