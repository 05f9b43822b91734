"""What the functions of libraries do besides giving a result."""

import io
import random
import sys
from collections.abc import Iterator
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType

import numpy as np

from autotape.introspection.libraries import words

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# All that their functions do is in their results, or else in objects that the caller has made.
_PURE = words(
    "autotape numpy scipy pandas optree math cmath operator _operator functools _functools itertools "
    "collections _collections dataclasses copy typing types re fractions decimal statistics numbers "
    "enum string textwrap bisect _bisect contextlib builtins abc _abc json pathlib posixpath ntpath "
    "inspect numba"
)
_IMPURE_MODULES = (
    "autotape.checkpoint", "autotape.data", "numpy.random", "numpy.testing", "scipy.io", "pandas.io",
)  # fmt: skip
_FILES = "load loadtxt genfromtxt fromfile memmap tofile save savez savez_compressed savetxt dump"
_IMPURE_NAMES = {
    "builtins": words("print input open next id exec eval compile exit quit help setattr delattr __import__"),
    "autotape": words(
        "define_op register_gradient not_differentiable check_op check_gradients set_num_threads"
    ),
    "numpy": words(f"{_FILES} seterr set_printoptions"),
    "json": words(_FILES),
    "scipy": words("rvs"),
    "pandas": words("sample to_csv to_pickle to_parquet plot"),
    "pathlib": words(
        "open read_text read_bytes write_text write_bytes exists is_file is_dir mkdir glob iterdir unlink "
        "touch stat"
    ),
}
_REPORTING_MODULES = frozenset(
    ["logging", "warnings", "_warnings", "pprint", "tqdm", "rich", "wandb", "tensorboard", "matplotlib"]
)
_REPORTING_NAMES = frozenset(["print", "sleep", "save", "savez", "savez_compressed", "savetxt"])
_CLOCKS = words("time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time")


def module_of(item: object) -> str:
    """Of a function, a method, a class, a module or any other object."""
    if isinstance(item, ModuleType):
        return item.__name__
    if type(item).__name__ == "SuperLU" and type(item).__module__ == "builtins":
        return "scipy.sparse.linalg"
    if isinstance(item, FunctionType):  # a wrapper has the name and the module of what it wraps
        return item.__globals__.get("__name__", "")
    owner = getattr(item, "__self__", None) if isinstance(item, MethodType | BuiltinMethodType) else None
    if owner is not None:
        return module_of(item.__func__ if isinstance(item, MethodType) else owner)
    return getattr(item, "__module__", None) or getattr(item, "__objclass__", type(item)).__module__


def is_pure(item: object) -> bool:
    module = module_of(item)
    if (
        module.partition(".")[0] not in _PURE
        or module.startswith(_IMPURE_MODULES)
        or isinstance(item, Iterator)
    ):
        return False
    name = item.__code__.co_name if isinstance(item, FunctionType) else getattr(item, "__name__", None)
    return name not in _IMPURE_NAMES.get(module.partition(".")[0], ())


def is_report(function: object) -> bool:
    """Whether it only tells the world of its arguments, so that calling it a little later does no harm."""
    name, owner = getattr(function, "__name__", None), getattr(function, "__self__", None)
    if name in ("write", "flush", "writelines", "writerow"):
        return (
            isinstance(owner, io.IOBase) or owner in (sys.stdout, sys.stderr) or module_of(function) == "_csv"
        )
    package = module_of(function).partition(".")[0]
    return package in _REPORTING_MODULES or (
        name in _REPORTING_NAMES and package in ("builtins", "time", "numpy")
    )


def is_draw(function: object) -> bool:
    return isinstance(getattr(function, "__self__", None), GENERATORS)


def is_source(function: object) -> bool:
    """Whether it gives a new value on each call, which depends on nothing that a compiled function can
    change.
    """
    name, module = getattr(function, "__name__", None), module_of(function)
    if is_draw(function) or module.startswith("numpy.random") or function is random.Random:
        return name not in ("shuffle", "permuted")
    return module == "time" and name in _CLOCKS
