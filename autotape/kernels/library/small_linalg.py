"""Factorisations and solves of small matrices, for compiled loops, where a call into LAPACK costs too much.

A kernel takes the error record, the result and the operands. All are contiguous stacks of one length.
"""

from collections.abc import Callable

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import INT64, Cell, Code, Lanes, Pointer, new_module
from autotape.kernels.codegen.host import cpu
from autotape.kernels.runtime import pool

LARGEST = 32
# What a failure leaves in the error record. The first two numbers belong to range checks.
NOT_POSITIVE_DEFINITE, SINGULAR, NO_EIGENVALUES, NO_SVD = 3, 4, 5, 6
MESSAGES = {
    NOT_POSITIVE_DEFINITE: "Matrix is not positive definite",
    SINGULAR: "Singular matrix",
    NO_EIGENVALUES: "Eigenvalues did not converge",
    NO_SVD: "SVD did not converge",
}
Fail = Callable[[Lanes, int], None]


def specialised(
    name: str, dtype: Dtype, count: int, n: int, columns: int, options: tuple[bool, ...]
) -> pool.Loaded:
    """The kernel for `count` matrices of n by n, whose results have `columns`."""

    def source() -> list[str]:
        code, block, _ = Code.entry(module := new_module(), "entry")
        errors = code.pointer(block[0], INT64)

        def fail(condition: Lanes, kind: int) -> None:
            with code.when(condition, likely=False):
                errors[0] = kind

        with code.loop(0, count) as i:
            places = (1, n * columns), (2, n * n), (2 if name == "cholesky" else 3, n * columns)
            out, a, b = (code.pointer(block[slot], dtype) + i * size for slot, size in places)
            _BODIES[name](out, a, b, n, columns, fail, *options)
        code.finish()
        return [str(module)]

    return pool.load(f"{name} {dtype} {count} {n} {columns} {options}", source)


def _row(target: Pointer, size: int, value: Callable[..., Lanes], *sources: Pointer) -> None:
    """`target = value(*sources)` along a row. It has no masks, whose stores would stall the next loads."""
    width = cpu().lanes(target.dtype.itemsize)
    if size >= width:
        with target.code.loop(0, size - size % width, width) as j:
            (target + j).store(value(*[(source + j).load(width) for source in sources]).spread(width))
    for k in range(size - size % width, size):
        target[k] = value(*[source[k] for source in sources])


def _cholesky(out: Pointer, a: Pointer, _: Pointer, n: int, columns: int, fail: Fail) -> None:
    code = out.code
    with code.loop(0, n) as i:
        _row(out + i * n, n, lambda: code.constant(0, out.dtype))
        with code.loop(0, i + 1) as j:
            rest = Cell(a[i * n + j])
            with code.loop(0, j) as k:
                rest.value -= out[i * n + k] * out[j * n + k]
            with code.either(i == j) as (if_diagonal, if_below):
                with if_diagonal:
                    fail(rest.value <= 0, NOT_POSITIVE_DEFINITE)
                    out[i * n + j] = rest.value.intrinsic("sqrt")
                with if_below:
                    out[i * n + j] = rest.value / out[j * n + j]


def _substitute(
    out: Pointer, a: Pointer, b: Pointer, n: int, columns: int, fail: Fail, lower: bool, unit: bool
) -> None:
    code = out.code
    with code.loop(0, n) as step:
        i = step if lower else n - 1 - step
        row = out + i * columns
        _row(row, columns, lambda x: x, b + i * columns)
        with code.loop(0, step) as other:
            j = other if lower else n - 1 - other
            factor = a[i * n + j]
            _row(row, columns, lambda x, known: x - factor * known, row, out + j * columns)
        if not unit:
            pivot = a[i * n + i]
            fail(pivot == 0, SINGULAR)
            _row(row, columns, lambda x: x / pivot, row)


def _solve(out: Pointer, a: Pointer, b: Pointer, n: int, columns: int, fail: Fail) -> None:
    """Gaussian elimination with partial pivoting."""
    code = out.code
    upper, spare = code.scratch(out.dtype, n * n), code.scratch(out.dtype, max(n, columns))
    with code.loop(0, n) as i:
        _row(upper + i * n, n, lambda x: x, a + i * n)
        _row(out + i * columns, columns, lambda x: x, b + i * columns)
    with code.loop(0, n) as k:
        best = Cell(k)
        with code.loop(k + 1, n) as i:
            best.value = (abs(upper[i * n + k]) > abs(upper[best.value * n + k])).select(i, best.value)
        with code.when(best.value != k):
            for rows, size in ((upper, n), (out, columns)):
                first, second = rows + k * size, rows + best.value * size
                for target, origin in ((spare, first), (first, second), (second, spare)):
                    _row(target, size, lambda x: x, origin)
        with code.loop(k + 1, n) as i:
            factor = upper[i * n + k] / upper[k * n + k]
            for rows, size in ((upper, n), (out, columns)):
                _row(rows + i * size, size, lambda x, top: x - factor * top, rows + i * size, rows + k * size)
    _substitute(out, upper, out, n, columns, fail, False, False)


_BODIES: dict[str, Callable[..., None]] = {
    "cholesky": _cholesky,
    "solve": _solve,
    "solve_triangular": _substitute,
}
