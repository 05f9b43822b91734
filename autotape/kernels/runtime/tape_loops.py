"""Loads the native forms of the loops that record and sweep a tape."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotape.kernels.runtime import pool
from autotape.kernels.runtime.launchers import Function, new_array_address

_new_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyDescr_NewMethod", ctypes.pythonapi)
)
_COMMON: dict[str, object] = {
    **{repr(item): item for item in (None, True, False, 0, (), "plans", "shape")},
    **{item.__name__: item for item in (float, int, str, tuple, np.ndarray, np.asarray)},
    **{name: np.dtype(name) for name in ("float16", "float32", "float64")},
    "choices of 1": ((False,), (True,)),
    "choices of 2": ((False, False), (True, False), (False, True), (True, True)),
}


def method(owner: type, known: Mapping[str, object], slots: Mapping[type, Sequence[str]]) -> Function:
    """See native/recording.py."""
    return _new_method(owner, _definition("recording", "shortcut", known, slots))


def function(known: Mapping[str, object], slots: Mapping[type, Sequence[str]]) -> Function:
    """See native/sweeping.py."""
    return pool.new_function(_definition("sweeping", "usual_steps", known, slots), None, None)


def _definition(
    loop: str, name: str, known: Mapping[str, object], slots: Mapping[type, Sequence[str]]
) -> int:
    from autotape.kernels.runtime import loader

    words = {key: id(item) for key, item in {**_COMMON, **known}.items()} | {"new_array": new_array_address()}
    places = {f"{kind.__name__}.{slot}": _word_of(kind, slot) for kind in slots for slot in slots[kind]}

    def source() -> list[str]:
        from autotape.kernels.codegen.builder import new_module
        from autotape.kernels.runtime.native import recording, sweeping

        (recording if loop == "recording" else sweeping).define(module := new_module(), list(words), places)
        return [str(module)]

    library = loader.load(f"{loop} {list(words)} {places}", source, ())
    (ctypes.c_int64 * len(words)).from_address(library.address("table"))[:] = list(words.values())
    definition = pool.fast_call(library.address(name))
    ctypes.pythonapi.Py_IncRef(
        ctypes.py_object((library, definition, known))
    )  # needed until the process ends
    return ctypes.addressof(definition)


def _word_of(kind: Any, slot: str) -> int:
    """Where in an instance a slot lies."""
    blank, mark = object.__new__(kind), object()
    getattr(kind, slot).__set__(blank, mark)
    return list((ctypes.c_int64 * (kind.__basicsize__ // 8)).from_address(id(blank))).index(id(mark))
