"""Tells the user's code from that of libraries, and names functions."""

import functools
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType
from typing import Any


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# All other code is the user's, whether or not pip installed it.
_LIBRARIES = words(
    "autotape numpy scipy numba llvmlite optree pandas polars xarray matplotlib tqdm torch jax jaxlib "
    "tensorflow sklearn joblib rich IPython pytest _pytest hypothesis wandb tensorboard h5py PIL "
    "mpi4py fsspec"
)
_IMMUTABLE = 1 << 8  # the flag of types that are written in C
_STANDARD = sysconfig.get_path("stdlib")


@functools.cache
def package_of(module: str | None) -> str | None:
    """The library that a module belongs to, or None for the user's own."""
    name = (module or "").partition(".")[0]
    if name in sys.stdlib_module_names:  # a user's file may have such a name too
        file = getattr(sys.modules.get(name), "__file__", None)
        return name if file is None or file.startswith(_STANDARD) or not file.endswith(".py") else None
    is_extension = (getattr(sys.modules.get(module or ""), "__file__", None) or "").endswith(
        tuple(EXTENSION_SUFFIXES)
    )
    return name if name in _LIBRARIES or is_extension or name.startswith("_cython") else None


def is_users(item: object) -> bool:
    """Of a function, a class or a module. What is written in C is a library's."""
    if isinstance(item, FunctionType):
        return package_of(item.__globals__.get("__name__")) is None
    if isinstance(item, type) and item.__flags__ & _IMMUTABLE:
        return False
    return (
        package_of(item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "builtins"))
        is None
    )


def title_of(f: Any) -> str:
    """How messages name a function."""
    return title_of(f.func) if isinstance(f, functools.partial) else getattr(f, "__name__", type(f).__name__)
