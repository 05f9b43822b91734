"""Running sums and products for compiled code. A kernel takes three sizes, the result and the operand."""

import functools

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import Cell, Code, Lanes, new_module
from autotape.kernels.codegen.formulas import apply_formula
from autotape.kernels.codegen.host import cpu
from autotape.kernels.runtime import pool


def planned(formula: str, dtype: Dtype, outer: int, length: int, inner: int) -> pool.NativeCall:
    return pool.NativeCall(_kernel(formula, dtype), 1, (outer, length, inner), 3 * outer * length * inner)


@functools.cache
def _kernel(formula: str, dtype: Dtype) -> int:
    return pool.kernel(f"running {formula} {dtype}", lambda: _source(formula, dtype))[0]


def _source(formula: str, dtype: Dtype) -> list[str]:
    code, block, _ = Code.entry(module := new_module(), "entry")
    length, inner, width = block[1], block[2], cpu().lanes(dtype.itemsize)
    with code.loop(0, block[0]) as item:
        out, x = (code.pointer(block[slot], dtype) + item * length * inner for slot in (3, 4))
        with code.either(inner < width) as (if_narrow, if_wide):
            with if_narrow, code.loop(0, inner) as column:
                out[column] = (total := Cell(x[column])).value
                with code.loop(1, length) as i:
                    total.value = apply_formula(formula, (total.value, x[i * inner + column]), dtype)
                    out[i * inner + column] = total.value
            with if_wide:  # row by row, in the order of memory
                code.copy(out, x, inner * dtype.itemsize)
                with code.loop(1, length) as i:
                    row, terms = out + i * inner, x + i * inner

                    def step(at: Lanes, mask: Lanes | None) -> None:
                        pair = (row + (at - inner)).load(width, mask), (terms + at).load(width, mask)
                        (row + at).store(apply_formula(formula, pair, dtype), mask)

                    code.vector_loop(0, inner, width, step)
    code.finish()
    return [str(module)]
