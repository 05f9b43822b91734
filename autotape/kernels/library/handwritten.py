"""Finds the kernels under bodies/, compiled for a dtype."""

import functools
import importlib
from typing import Any, NamedTuple

from autotape.kernels import Dtype
from autotape.kernels.runtime import pool


class Kernel(NamedTuple):
    address: int
    launch: pool.Launch


@functools.cache
def kernel(name: str, dtype: Dtype, *variant: Any) -> Kernel:
    """`name` is `module.function`. Its code is specialised for the values in `variant`."""
    return Kernel(*pool.kernel(f"{name} {dtype} {variant}", lambda: sources(name, dtype, *variant)))


def sources(name: str, dtype: Dtype, *variant: Any) -> list[str]:
    from autotape.kernels.codegen.emitted import Emitted

    module, _, attribute = name.partition(".")
    body = getattr(importlib.import_module(f"autotape.kernels.library.bodies.{module}"), attribute)
    if isinstance(body, Emitted):
        return body.sources(dtype, *variant)
    from autotape.kernels.codegen.numba_vectors import compile_kernel

    return compile_kernel(body, dtype)
