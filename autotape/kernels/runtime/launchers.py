"""Launches that are planned once for each layout of their arrays, and from then on run no Python.

For arrays of up to some thousands of elements, a launch from Python costs more than the kernel.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.kernels.runtime import pool

Function = Callable[..., Any]
_NEW_FROM_DESCR = 94  # its place in NumPy's C API
_MOST_LAYOUTS = 512


class Table(np.ndarray[Any, Any]):
    """Words for native code, with room for what their addresses point to."""

    kept: Any

    @classmethod
    def of(cls, words: Sequence[int], kept: Any) -> "Table":
        table = np.array(words, np.int64).view(cls)
        table.kept = kept
        return table


class Output(NamedTuple):
    shape: Sequence[int]
    dtype: np.dtype[Any]
    strides: Sequence[int] = ()  # C order, unless given


def launcher(
    entry: int,
    chunks: int,
    leading: Sequence[Any],
    outputs: Output | list[Output],
    inputs: Sequence[int],
    checked: Sequence[int] = (),
) -> Function:
    """A function that runs a kernel into new arrays, and gives the one, or a tuple for a list of `outputs`.

    The kernel gets `leading`, the outputs, and the function's arguments at the positions `inputs`, whose
    shapes and dtypes are the caller's to know, as `ByLayout` does. The function gives None, and runs nothing,
    unless those at the positions `checked` are contiguous arrays. If the kernel fails, it gives its status.
    """
    listed = outputs if isinstance(outputs, list) else [outputs]
    words = [id(np.ndarray), id(None), new_array_address(), entry, chunks]
    words += [len(leading), len(inputs), len(listed), len(checked), listed is outputs]
    words += [*[x.ctypes.data if type(x) is np.ndarray else x for x in leading], *inputs]
    layouts = [np.array([*shape, *strides], np.intp) for shape, _, strides in listed]
    for (shape, dtype, strides), layout in zip(listed, layouts, strict=True):
        address = layout.ctypes.data
        words += [id(dtype), len(shape), address, address + 8 * len(shape) if strides else 0]
    return pool.start().function("prepared", Table.of([*words, *checked], (leading, listed, layouts)))


class ByLayout:
    """Decorates a planner. `call(*arguments)` is `planner(*arguments)(*arguments)`, with the plan remembered.

    The plan may depend on the shapes, strides and dtypes of the arrays, on the other arguments' values,
    and on the number of threads.
    """

    def __init__(self, planner: Callable[..., Function]) -> None:
        self._planner = planner
        self._known: dict[Any, Function] = {}
        self.call: Function = lambda *arguments: self.start()(*arguments)

    def start(self) -> Function:
        """The native `call`. Making it loads LLVM."""
        learn, started = self._learn, pool.start()
        table = Table.of([id(np.ndarray), id(self._known), id(learn), ctypes.addressof(started.state)], learn)
        self.call = started.function("by_layout", table)
        return self.call

    def _learn(self, key: tuple[Any, ...], *arguments: Any) -> Function:
        function = self._planner(*arguments)
        if len(self._known) >= _MOST_LAYOUTS:
            self._known.clear()
        if all(type(part) in (bytes, tuple, int, bool, str, np.ufunc) for part in key):  # it keeps no data
            self._known[key] = function
        return function


@functools.cache
def new_array_address() -> int:
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return (ctypes.c_int64 * (_NEW_FROM_DESCR + 1)).from_address(table)[_NEW_FROM_DESCR]
