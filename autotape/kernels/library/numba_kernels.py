"""Finds the hand-written numba kernels, compiled for a dtype."""

import functools
import importlib
from typing import Any, NamedTuple

from autotape.kernels import Dtype
from autotape.kernels.runtime import pool


class NumbaKernel(NamedTuple):
    address: int
    launch: pool.Launch


@functools.cache
def kernel(name: str, dtype: Dtype, *variant: Any) -> NumbaKernel:
    """`name` is `module.function` under bodies/. With a `variant`, that function makes the kernel from it."""
    return NumbaKernel(*pool.kernel(f"{name} {dtype} {variant}", lambda: sources(name, dtype, *variant)))


def sources(name: str, dtype: Dtype, *variant: Any) -> list[str]:
    from autotape.kernels.codegen.numba_vectors import compile_kernel

    module, _, attribute = name.partition(".")
    body = getattr(importlib.import_module(f"autotape.kernels.library.bodies.{module}"), attribute)
    return compile_kernel(body(*variant) if variant else body, dtype)
