"""The Fourier transforms of compiled code, which are NumPy's own pocketfft loops."""

import math

import numpy as np
from numpy.fft import _pocketfft_umath as pocketfft  # type: ignore[attr-defined]

from autotape.kernels import Dtype
from autotape.kernels.library.ufunc_loops import Operand, planned
from autotape.kernels.runtime.pool import NativeCall

Array = tuple[tuple[int, ...], Dtype]  # a shape and a dtype


def transform(name: str, given: Array, result: Array, n: int, axis: int, factor: float) -> NativeCall:
    """`name` is that of NumPy's function, and `axis` is negative."""
    ufunc = getattr(pocketfft, name if name != "rfft" else "rfft_n_odd" if n % 2 else "rfft_n_even")
    outer, inner = math.prod(given[0][:axis]), math.prod(given[0][axis:][1:])

    def operand(slot: int, shape: tuple[int, ...], dtype: Dtype) -> Operand:
        size, row = dtype.itemsize, shape[axis] * inner * dtype.itemsize
        return Operand(slot, dtype, row if inner == 1 else size, [inner * size], row)

    operands = [operand(1, *given), Operand(None, np.finfo(given[1]).dtype), operand(0, *result)]
    runs, items = (1, outer) if inner == 1 else (outer, inner)
    sizes, cycles = (given[0][axis], result[0][axis]), 100 + 2 * n * math.log2(n)
    return planned(ufunc, operands, items, cycles, sizes, runs=runs, number=factor, in_parallel=True)
