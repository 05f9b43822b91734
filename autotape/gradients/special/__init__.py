"""The rules of the ops in ops/special."""

from autotape.gradients.declare import import_all

import_all(__name__, __path__)
