"""The public modules whose imports are slow, and which declare their ops when they are first used."""

import importlib

from autotape.kernels.runtime.building import BUILDING

LAZY_MODULES = (
    "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse", "spatial",
    "special", "stats",
)  # fmt: skip


def load_lazy_modules(*names: str) -> None:
    """Imports the named ones, or without names all of them."""
    for name in names or LAZY_MODULES:
        with BUILDING:
            importlib.import_module(f"autotape.{name}")
