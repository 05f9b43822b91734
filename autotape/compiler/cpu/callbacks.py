"""Runs an op eagerly in the middle of a compiled program, on the program's own memory."""

import contextlib
import ctypes
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from autotape.compiler.cpu.function import Function
from autotape.compiler.lowering.expressions import Layout
from autotape.compiler.lowering.steps import Callback
from autotape.core.op import Op
from autotape.core.tensor import Array, Shape
from autotape.errors import TraceError, is_internal
from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import INT64, Lanes, Pointer, llvm_type
from autotape.sizes.symbolic import formula


class _View(NamedTuple):
    """A Layout in a buffer of so many bytes."""

    nbytes: int
    dtype: Dtype
    shape: Shape
    strides: Shape
    start: int


def emit_callback(function: Function, step: Callback, places: Sequence[Pointer]) -> None:
    """`places` are those of the inputs and of the outputs."""
    outputs = [Layout.whole(b, value.shape) for b, value in zip(step.writes, step.node.outputs, strict=True)]
    views = tuple([_View(x.buffer.nbytes, x.buffer.dtype, *x[1:]) for x in (*step.inputs, *outputs)])
    callback = formula(
        _python_function, step.node.op, tuple(step.node.attributes.items()), views, len(outputs)
    )
    code, word = function.code, llvm_type(INT64)
    block = function.block(places).as_integer()

    def failed() -> Lanes:
        argument = code.call("PyLong_FromLongLong", word, block.ir)
        result = code.call(
            "PyObject_CallOneArg", word, function.address(step, formula(id, callback), callback).ir, argument
        )
        for reference in (argument, result):
            code.call("Py_DecRef", ir.VoidType(), reference)
        return Lanes(code, result, INT64) == 0

    function.in_python(failed)


def _python_function(op: Op, options: Any, layouts: Sequence[_View], count: int) -> Callable[[int], None]:
    """It takes the address of a block with the addresses of the inputs and of the `count` outputs."""
    attributes = dict(options)
    views, block_type = list(map(_viewer, layouts)), ctypes.c_int64 * len(layouts)

    def run(block: int) -> None:
        arrays = [view(address) for view, address in zip(views, block_type.from_address(block), strict=True)]
        inputs, outputs = arrays[: len(arrays) - count], arrays[len(arrays) - count :]
        with np.errstate(all="ignore"):
            result = op.compute(*inputs, **attributes)
        results = result if isinstance(result, tuple) else (result,)
        found, wanted = ([(x.shape, x.dtype) for x in some] for some in (results, outputs))
        if found != wanted:
            have, want = (
                ", ".join(f"{dtype} of shape {shape}" for shape, dtype in some) for some in (found, wanted)
            )
            raise TraceError(
                f"the op {op.name!r} returned {have}, but was traced as returning {want}. Correct it with "
                "shape= in at.define_op. A shape that depends on data cannot be compiled."
            )
        for output, array in zip(outputs, results, strict=True):
            output[...] = array

    def call(block: int) -> None:
        handled = sys.exception()
        try:
            run(block)
        except BaseException as error:
            _drop_views(error, handled, not op.is_built_in)
            raise

    return call


def _drop_views(error: BaseException | None, handled: BaseException | None, is_users: bool) -> None:
    """The program's memory is freed before the traceback is read. A user's own frames hold only copies."""
    while error is not None and error is not handled:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if not is_users or is_internal(frame):
                with contextlib.suppress(RuntimeError):  # it is still running
                    frame.clear()
        error = error.__context__


def _viewer(layout: _View) -> Callable[[int], Array]:
    dtype, shape = layout.dtype, layout.shape
    memory: Any = ctypes.c_char * layout.nbytes
    start = layout.start * dtype.itemsize
    strides = [step * dtype.itemsize for step in layout.strides]
    if 0 in shape:
        return lambda address: np.empty(shape, dtype)
    return lambda address: np.ndarray(shape, dtype, memory.from_address(address - start), start, strides)
