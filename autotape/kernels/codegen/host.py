"""The CPU that code is compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES let it pose as an older one."""

import functools
import os
from typing import NamedTuple

# Of a matrix product, on any CPU: the rows of a register tile, and the depth of a packed panel.
ROWS, DEPTH = 6, 320


class Cpu(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def fuses_multiply_adds(self) -> bool:
        return not {"+fma", "+neon"}.isdisjoint(self.features.split(","))

    @property
    def tile_vectors(self) -> int:
        """A tile's width: the sums, one row of the right operand and one broadcast must fit the registers."""
        return (self.registers - 1) // (ROWS + 1)

    @property
    def masks_are_free(self) -> bool:
        return self.vector_bytes == 64


@functools.cache
def cpu() -> Cpu:
    from llvmlite import binding as llvm

    posed = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if posed else llvm.get_host_cpu_features().flatten())
    present = set(features.split(","))
    width = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return Cpu(posed or llvm.get_host_cpu_name(), features, width, 32 if width == 64 or is_arm else 16)
