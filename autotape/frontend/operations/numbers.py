"""Arithmetic on traced Python numbers.

Where Python raises, or needs more than 64 bits, the call is left to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, number_like, operand, peek
from autotape.core.tensor import Tensor, WeakTensor
from autotape.frontend.state.kinds import Failed, Misfit, expect, is_live, is_number, is_traced, refuse
from autotape.frontend.state.offsets import is_small
from autotape.frontend.state.session import Session

_LARGEST = 2.0**62


def is_python_number(value: object) -> bool:
    return type(value) is WeakTensor or type(value) in PYTHON_NUMBERS


def _is_integer(value: Any) -> bool:
    return isinstance(number_like(value), int)


def on_numbers(session: Session, name: str, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """At least one of the operands is a WeakTensor."""
    if not (is_live(a) or is_live(b)):
        return function(*[peek(x, "").item() if isinstance(x, Tensor) else x for x in (a, b)])
    are_integers = _is_integer(a) and _is_integer(b)
    if name == "Pow" and are_integers and type(b) is int and b >= 0:
        result = WeakTensor.of(cast(a, np.dtype(np.int64)) ** b)
    else:
        result = function(a, b)
    if name in ("Div", "FloorDiv", "Mod"):
        require_of_call(session, b != 0, "divides by zero")
    elif name == "Pow" and not session.in_numba:
        if not (type(b) is int and b >= 0) and not (is_number(a) and np.isreal(a) and a > 0):
            require_of_call(
                session, np.isfinite(result) | ~np.isfinite(a + b), "takes a power that is not a real number"
            )
        if are_integers:
            limit = _LARGEST if result.dtype.kind == "i" else 2.0**53
            require_of_call(session, abs((1.0 * a) ** b) < limit, "needs integers beyond 64 bits", Misfit)
    elif are_integers and not session.in_numba and _may_overflow(session, name, a, b):
        rough = 1.0 * a * 2.0**b if name == "LShift" else function(1.0 * a, b)
        require_of_call(session, abs(rough) < _LARGEST, "needs integers beyond 64 bits", Misfit)
    return result


def _may_overflow(session: Session, name: str, a: Any, b: Any) -> bool:
    small = [is_small(session, x) or (isinstance(x, Tensor) and x.dtype.kind == "b") for x in (a, b)]
    return (
        name == "LShift" or (name == "Mult" and not all(small)) or (name in ("Add", "Sub") and not any(small))
    )


def require_of_call(session: Session, condition: Any, otherwise: str, error: type[Failed] = Failed) -> None:
    session.reruns = True
    expect(condition, otherwise, error)


def require_fit(session: Session, value: Any, dtype: np.dtype[Any]) -> None:
    """NumPy raises for a number that an integer dtype cannot hold, where a cast would wrap it."""
    if not is_traced(value) or value.ndim or session.in_numba:
        return
    if type(value) is WeakTensor and value.dtype.kind == "c" and dtype.kind in "iuf":
        refuse("stores a complex number in an array of real ones")
    if dtype.kind in "iu" and value.dtype.kind in "iuf" and not np.can_cast(value.dtype, dtype):
        limits, number = np.iinfo(dtype), cast(value, np.dtype(float))
        fits = (number > limits.min - 1.0) & (number < limits.max + 1.0)
        require_of_call(session, fits, f"needs a number that {dtype} cannot hold")


def fitted(session: Session, operands: Sequence[Any], is_comparison: bool = False) -> Sequence[Any]:
    """A traced Python integer takes the dtype of its partners if it fits, and is compared as it is."""
    integers = [x for x in operands if type(x) is WeakTensor and x.dtype.kind == "i"]
    dtypes = [x.dtype for x in operands if hasattr(x, "dtype") and type(x) is not WeakTensor]
    if not integers or not dtypes or (dtype := np.result_type(*dtypes)).kind not in "iu":
        return operands
    if is_comparison:
        return [operand(x) if type(x) is WeakTensor else x for x in operands]
    for number in integers:
        require_fit(session, number, dtype)
    return operands


def widened_as_in_numba(a: Any, b: Any) -> tuple[Any, Any]:
    """There, arithmetic on integers has 64 bits, and Python's floats keep theirs."""
    if not all(is_number(x) or (isinstance(x, Tensor) and not x.ndim) for x in (a, b)):
        return a, b
    dtypes = [np.result_type(getattr(x, "dtype", x)) for x in (a, b)]
    wide = np.result_type(*dtypes)
    wide = np.dtype(np.int64) if wide.kind in "iu" and wide.itemsize < 8 else wide
    first, second = (
        x if type(x) in (WeakTensor, *PYTHON_NUMBERS) or dtype == wide else x.astype(wide)
        for x, dtype in zip((a, b), dtypes, strict=True)
    )
    return first, second
