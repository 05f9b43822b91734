"""Calls the compiled loop inside one of NumPy's or SciPy's ufuncs, without Python.

That is how compiled code reaches pocketfft, LAPACK and the special functions, and so gives NumPy's results.
NumPy's C API defines where a ufunc keeps its loops, and how they are called.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import INT32, INT64, Cell, Code, Lanes, Pointer, llvm_type, new_module
from autotape.kernels.runtime import pool
from autotape.kernels.runtime.native.c_api import call_entry

_INVALID = (
    0x10 if sys.platform == "win32" else 1
)  # FE_INVALID, by which NumPy's LAPACK loops report a failure
_TOGETHER = 16  # items. A loop may treat a last few differently, so chunks end at multiples of this.
# The words of a plan. Lists of `_MOST` words follow the single ones.
_LOOP, _DATA, _COUNT, _ITEMS, _INNER, _SHARE, _FAILURE, _SHORTCUT, _COPIED, _NUMBER, _SIZES = range(11)
_MOST = 4
_SLOTS, _JUMPS, _STEPS = (_SIZES + i * _MOST for i in range(1, 4))


class _Ufunc(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("loops", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


class Operand(NamedTuple):
    """One argument of the loop. Its steps are in bytes."""

    slot: int | None  # among the results and then the inputs of the op; None for the call's `number`
    dtype: Dtype
    step: int = 0  # to the next item
    core: Sequence[int] = ()  # along the axes of one item
    jump: int = 0  # to the next run of items

    @classmethod
    def stacked(cls, slot: int, dtype: Dtype, *shape: int) -> "Operand":
        """Items of this shape, one after another."""
        steps = [math.prod(shape[axis:]) * dtype.itemsize for axis in range(len(shape) + 1)]
        return cls(slot, dtype, steps[0], steps[1:])


def loop_of(ufunc: np.ufunc, dtypes: Sequence[Dtype]) -> tuple[int, int] | None:
    """The addresses of its loop for these inputs and results, and of that loop's data."""
    signatures = [signature.replace("->", "") for signature in ufunc.types]
    if (wanted := "".join(dtype.char for dtype in dtypes)) not in signatures:
        return None
    fields, position = _Ufunc.from_address(id(ufunc)), signatures.index(wanted)
    return (
        (fields.loops[position], fields.data[position] if fields.data else 0)
        if fields.loops[position]
        else None
    )


def planned(
    ufunc: np.ufunc,
    operands: Sequence[Operand],
    items: int,
    cycles: float,
    sizes: Sequence[int] = (),
    *,
    runs: int = 1,
    number: float = 0,
    failure: int = 0,
    shortcut: int = 0,
    copied: int = 0,
    in_parallel: bool = False,
) -> pool.NativeCall:
    """`runs` times `items`, of about so many `cycles` each, whose core axes have these `sizes`.

    A `shortcut` is a kernel to try first on each item. It takes the address of a word, which it clears if it
    has done the work, then the first size, and the operands.
    So many bytes are first `copied` from the op's only input to its first result, for a loop that overwrites.
    """
    loop = loop_of(ufunc, [operand.dtype for operand in operands])
    assert loop is not None
    total, groups = runs * items, -(-runs * items // _TOGETHER)
    chunks = (
        max(pool.chunks_for(total * cycles, min(groups, pool.get_num_threads())), 1) if in_parallel else 1
    )
    scalar = next((x.dtype.type(number).tobytes() for x in operands if x.slot is None), b"")
    lists = [0, *sizes], [-1 if x.slot is None else x.slot for x in operands], [x.jump for x in operands]
    plan = [
        *(*loop, len(operands), total, items, -(-groups // chunks) * _TOGETHER, failure, shortcut, copied),
        int.from_bytes(scalar.ljust(8, b"\0"), sys.byteorder, signed=True),
        *[word for words in lists for word in [*words, *[0] * _MOST][:_MOST]],
        *[x.step for x in operands],
        *[step for x in operands for step in x.core],
    ]
    return pool.NativeCall(_kernel(), chunks, (np.array(plan, np.int64),), total * cycles, may_fail=True)


@functools.cache
def _kernel() -> int:
    return pool.kernel("ufunc loop", _source)[0]


def _source() -> list[str]:
    code, block, chunk = Code.entry(module := new_module(), "entry")
    errors, plan, given = code.pointer(block[0], INT64), code.pointer(block[1], INT64), block + 2
    words, sizes, is_left = (code.scratch(INT64, size) for size in (2 + _MOST, _MOST, 1))
    with code.when(plan[_COPIED] != 0):
        code.copy(code.pointer(given[0], INT64), code.pointer(given[plan[_COUNT]], INT64), plan[_COPIED])
    for axis in range(1, _MOST):
        sizes[axis] = plan[_SIZES + axis]
    done, stop = Cell(chunk * plan[_SHARE]), ((chunk + 1) * plan[_SHARE]).at_most(plan[_ITEMS])
    with code.repeat(lambda: done.value < stop):
        run, item = done.value // plan[_INNER], done.value % plan[_INNER]
        with code.loop(0, plan[_COUNT]) as i:
            slot = plan[_SLOTS + i]
            start = (slot < 0).select((plan + _NUMBER).as_integer(), given[slot.at_least(0)])
            words[2 + i] = start + run * plan[_JUMPS + i] + item * plan[_STEPS + i]
        sizes[0], is_left[0] = (plan[_INNER] - item).at_most(stop - done.value), 1
        with code.when(plan[_SHORTCUT] != 0):
            sizes[0], words[0], words[1] = 1, is_left.as_integer(), sizes[1]
            call_entry(plan[_SHORTCUT], words, 0)
        with code.when(is_left[0] != 0):
            _call_loop(plan, words + 2, sizes, errors)
        done.value += sizes[0]
    code.finish()
    return [str(module)]


def _call_loop(plan: Pointer, arguments: Pointer, sizes: Pointer, errors: Pointer) -> None:
    code, flag = plan.code, plan.code.constant(_INVALID, INT32).ir
    with code.when(plan[_FAILURE] != 0):
        code.call("feclearexcept", llvm_type(INT32), flag)
    words = [
        x.ir for x in (arguments.as_integer(), sizes.as_integer(), (plan + _STEPS).as_integer(), plan[_DATA])
    ]
    kind = ir.FunctionType(ir.VoidType(), [llvm_type(INT64)] * len(words))
    code.builder.call(code.builder.inttoptr(plan[_LOOP].ir, kind.as_pointer()), words)
    with code.when(plan[_FAILURE] != 0):
        has_failed = Lanes(code, code.call("fetestexcept", llvm_type(INT32), flag), INT32) != 0
        errors[0] = has_failed.select(plan[_FAILURE], errors[0])
