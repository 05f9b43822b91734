"""The rules of the ops in ops/linalg."""

from autotape.gradients.declare import import_all

import_all(__name__, __path__)
