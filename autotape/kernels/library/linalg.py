"""The kernels that compiled code calls for stacks of matrices: ours for small real ones, and else LAPACK's.

Each function takes the shapes and dtypes of an op's inputs, and its attributes.
"""

import ctypes
import functools
import math
from typing import Protocol

import numpy as np
from llvmlite import ir
from numpy.linalg import _umath_linalg as lapack

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import ADDRESS, BYTE, INT32, INT64, Code, new_module
from autotape.kernels.library import small_linalg
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.library.small_linalg import NO_EIGENVALUES, NO_SVD, NOT_POSITIVE_DEFINITE, SINGULAR
from autotape.kernels.library.ufunc_loops import Operand, planned
from autotape.kernels.runtime import pool
from autotape.kernels.runtime.pool import NativeCall

DOUBLE = np.dtype(np.float64)
LARGEST_DECOMPOSED = 8  # such a matrix fills the scratch space of a kernel
LARGEST_SUBSTITUTED = 128  # for less, the threads of SciPy's BLAS lose more to NumPy's than they gain


class Stack(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Dtype: ...


def _count(a: Stack) -> int:
    return math.prod(a.shape[:-2])


def _library(
    ufunc: np.ufunc, a: Stack, operands: list[Operand], sizes: tuple[int, ...], **options: int
) -> NativeCall:
    m, n = a.shape[-2:]
    return planned(ufunc, operands, _count(a), 500 + 4 * m * n * min(m, n), sizes, **options)  # type: ignore[arg-type]


def _whole(slot: int, x: Stack) -> Operand:
    return Operand.stacked(slot, x.dtype, *x.shape[-2:])


def _is_small(b: Stack, largest: int = small_linalg.LARGEST) -> bool:
    return b.dtype.kind == "f" and max(b.shape[-2:]) <= largest


def _inline(name: str, b: Stack, *options: bool) -> NativeCall:
    n, columns = b.shape[-2:]
    code = small_linalg.specialised(name, b.dtype, _count(b), n, columns, options)
    return NativeCall(code.address, 1, (), 4 * n * math.prod(b.shape), may_fail=True, owner=code)


def cholesky(a: Stack) -> NativeCall:
    if _is_small(a):
        return _inline("cholesky", a)
    operands = [_whole(1, a), _whole(0, a)]
    return _library(lapack.cholesky_lo, a, operands, a.shape[-1:], failure=NOT_POSITIVE_DEFINITE)


def solve(a: Stack, b: Stack) -> NativeCall:
    if _is_small(b):
        return _inline("solve", b)
    return _library(
        lapack.solve, a, [_whole(1, a), _whole(2, b), _whole(0, b)], b.shape[-2:], failure=SINGULAR
    )


def det(a: Stack) -> NativeCall:
    return _library(lapack.det, a, [_whole(1, a), Operand.stacked(0, a.dtype)], a.shape[-1:])


def slogdet(a: Stack) -> NativeCall:
    results = [Operand.stacked(0, a.dtype), Operand.stacked(1, np.finfo(a.dtype).dtype)]
    return _library(lapack.slogdet, a, [_whole(2, a), *results], a.shape[-1:])


def is_decomposed_here(a: Stack) -> bool:
    return a.dtype == DOUBLE and max(a.shape[-2:]) <= LARGEST_DECOMPOSED


def _values(slot: int, a: Stack) -> Operand:
    return Operand.stacked(slot, np.finfo(a.dtype).dtype, min(a.shape[-2:]))


def eigh(a: Stack, UPLO: str) -> NativeCall:
    ours = kernel("decompositions.eigh", DOUBLE).address if UPLO == "L" and is_decomposed_here(a) else 0
    ufunc, operands = (
        lapack.eigh_lo if UPLO == "L" else lapack.eigh_up,
        [_whole(2, a), _values(0, a), _whole(1, a)],
    )
    return _library(ufunc, a, operands, a.shape[-1:], failure=NO_EIGENVALUES, shortcut=ours)


def eigvalsh(a: Stack, UPLO: str) -> NativeCall:
    ufunc = lapack.eigvalsh_lo if UPLO == "L" else lapack.eigvalsh_up
    return _library(ufunc, a, [_whole(1, a), _values(0, a)], a.shape[-1:], failure=NO_EIGENVALUES)


def svd(a: Stack, full_matrices: bool) -> NativeCall:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    ours = kernel("decompositions.svd", DOUBLE).address if m == n > 1 and is_decomposed_here(a) else 0
    ufunc, left, right = (lapack.svd_f, m, n) if full_matrices else (lapack.svd_s, k, k)
    results = [Operand.stacked(0, a.dtype, m, left), _values(1, a), Operand.stacked(2, a.dtype, right, n)]
    return _library(ufunc, a, [_whole(3, a), *results], (m, n, k), failure=NO_SVD, shortcut=ours)


def svdvals(a: Stack) -> NativeCall:
    return _library(
        lapack.svd, a, [_whole(1, a), _values(0, a)], (*a.shape[-2:], min(a.shape[-2:])), failure=NO_SVD
    )


def qr(a: Stack, mode: str) -> NativeCall:
    """Only for those that are decomposed here. The others take `reflectors`, and then `orthogonal_factor`."""
    (m, n), address = a.shape[-2:], kernel("decompositions.qr", DOUBLE).address
    return NativeCall(
        address, 1, (_count(a), m, n, m if mode == "complete" else min(m, n)), 8 * m * math.prod(a.shape)
    )


def reflectors(a: Stack) -> NativeCall:
    k, nbytes = min(a.shape[-2:]), math.prod(a.shape) * a.dtype.itemsize
    operands = [_whole(0, a), Operand.stacked(1, a.dtype, k)]
    return _library(lapack.qr_r_raw, a, operands, (*a.shape[-2:], k), copied=nbytes)


def orthogonal_factor(a: Stack, factors: Stack, columns: int) -> NativeCall:
    (m, n), k = a.shape[-2:], factors.shape[-1]
    operands = [_whole(1, a), Operand.stacked(2, a.dtype, k), Operand.stacked(0, a.dtype, m, columns)]
    return _library(lapack.qr_reduced if columns == k else lapack.qr_complete, a, operands, (m, n, k))


def solve_triangular(a: Stack, b: Stack, lower: bool, unit_diagonal: bool) -> NativeCall:
    if _is_small(b, LARGEST_SUBSTITUTED):
        return _inline("solve_triangular", b, lower, unit_diagonal)
    code = pool.load(
        f"trsm {a.dtype} {b.shape} {lower} {unit_diagonal}", lambda: _trsm(b, lower, unit_diagonal)
    )
    cycles = 200 + b.shape[-2] * math.prod(b.shape)
    return NativeCall(
        code.address, 1, (_blas("sdcz"["fdFD".index(a.dtype.char)] + "trsm"),), cycles, True, code
    )


@functools.cache
def _blas(name: str) -> int:
    from scipy.linalg import cython_blas

    capsule, api = cython_blas.__pyx_capi__[name], ctypes.pythonapi
    title = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    return int(pointer(capsule, title))


def _trsm(b: Stack, lower: bool, unit_diagonal: bool) -> list[str]:
    """Fortran sees the transposes, and so solves from the right, with the other triangle."""
    code, block, _ = Code.entry(module := new_module(), "entry")
    (n, columns), real = b.shape[-2:], np.finfo(b.dtype).dtype
    parts, letters, sizes, one = (
        b.dtype.itemsize // real.itemsize,
        code.scratch(BYTE, 4),
        code.scratch(INT32, 2),
        code.scratch(real, 2),
    )
    for i, letter in enumerate(f"R{'U' if lower else 'L'}N{'U' if unit_diagonal else 'N'}"):
        letters[i] = ord(letter)
    sizes[0], sizes[1], one[0], one[1] = columns, n, 1, 0
    code.copy(
        code.pointer(block[2], BYTE), code.pointer(block[4], BYTE), math.prod(b.shape) * b.dtype.itemsize
    )
    with code.loop(0, _count(b)) as item:
        out, a = (
            code.pointer(block[i], real) + item * (n * size * parts) for i, size in ((2, columns), (3, n))
        )
        with code.loop(0, 0 if unit_diagonal else n) as row:
            pivot = a + row * ((n + 1) * parts)
            with code.when((pivot[0] == 0) & (pivot[parts - 1] == 0), likely=False):
                code.pointer(block[0], INT64)[0] = SINGULAR
        arguments = [*[letters + i for i in range(4)], sizes, sizes + 1, one, a, sizes + 1, out, sizes]
        kind = ir.FunctionType(ir.VoidType(), [ADDRESS] * len(arguments))
        code.builder.call(
            code.builder.inttoptr(block[1].ir, kind.as_pointer()), [x.view(BYTE).ir for x in arguments]
        )
    code.finish()
    return [str(module)]
