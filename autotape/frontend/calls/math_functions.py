"""The functions of `math` and `cmath`, and Python's conversions, on traced or recorded numbers."""

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, peek
from autotape.core.tensor import Tensor, WeakTensor
from autotape.errors import ArgumentTypeError
from autotape.frontend.operations.iteration import truth
from autotape.frontend.operations.numbers import require_of_call
from autotape.frontend.state.kinds import is_traced
from autotape.frontend.state.session import Session
from autotape.introspection.libraries import words

_RENAMED = {"pow": "power", "lgamma": "gammaln"}
_NEVER_RAISING = words(
    "atan atan2 asinh tanh fabs copysign cbrt degrees radians erf erfc hypot isnan isinf isfinite"
)
_UFUNCS = _NEVER_RAISING | words(
    "sin cos tan asin acos sinh cosh acosh atanh exp exp2 expm1 log log2 log10 log1p sqrt pow fmod "
    "gamma lgamma"
)
# For the usual functions, the arguments at which they raise. Others raise where a finite one gives no finite
# result.
_REFUSED: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["sin", "cos", "tan"], np.isinf),
    **dict.fromkeys(["log", "log2", "log10"], lambda x: x <= 0),
    "sqrt": lambda x: x < 0,
}


_IN_PARTS: dict[str, Callable[..., Any]] = {
    "phase": np.angle,
    "polar": lambda z: (abs(z), np.angle(z)),
    "rect": lambda r, phi: r * np.exp(1j * phi),
    "modf": lambda x: (np.where(np.isinf(x), 0.0, x - np.trunc(x)), np.trunc(x)),
    "remainder": lambda x, y: x - y * np.rint(x / y),
}


def _number(value: Any, dtype: type = float) -> Tensor:
    tensor = operand(value)
    if tensor.size != 1 or (tensor.dtype.kind == "c" and dtype is not complex):
        raise ArgumentTypeError(f"{tensor.dtype} of shape {tensor.shape} is not one real number")
    return WeakTensor.of(cast(tensor.reshape(()) if tensor.ndim else tensor, np.dtype(dtype)))


def to_integer(session: Session, value: Any, rounding: Any = np.trunc) -> Any:
    tensor = operand(value)
    if tensor.dtype.kind not in "biu":
        tensor = rounding(operand(_number(tensor)))
        if not is_traced(tensor):
            return int(tensor)
        require_of_call(
            session, abs(tensor) < 2.0**62, "makes an integer of a number that is vast or not finite"
        )
    return _number(tensor, int) if is_traced(tensor) else int(tensor)


def call_math(session: Session, function: Any, *args: Any, **kwargs: Any) -> Any:
    """NotImplemented if there is no counterpart."""
    name = function.__name__
    if function is float and len(args) == 1:
        return _number(args[0])
    if function is complex:
        return (
            _number(args[0], complex)
            if len(args) == 1
            else _number(args[0], complex) + 1j * _number(args[1], complex)
        )
    if function in (int, math.trunc, math.floor, math.ceil) or (
        function is round and args[1:] in ((), (None,)) and not kwargs
    ):
        return to_integer(
            session, args[0], {"floor": np.floor, "ceil": np.ceil, "round": np.rint}.get(name, np.trunc)
        )
    if name in ("fsum", "dist", "isclose"):
        return _composed(session, name, *args, **kwargs)
    if name in _IN_PARTS:
        parts = _IN_PARTS[name](
            *[operand(_number(x, complex if name in ("phase", "polar") else float)) for x in args]
        )
        return tuple(map(WeakTensor.of, parts)) if type(parts) is tuple else WeakTensor.of(parts)
    if name not in _UFUNCS:
        return NotImplemented
    numbers = [operand(_number(x, complex if function.__module__ == cmath.__name__ else float)) for x in args]
    if not any(map(is_traced, numbers)):
        function(*[peek(x, name).item() for x in numbers])  # for its errors
    if name in ("erf", "erfc", "gamma", "lgamma"):
        from scipy import special as library
    else:
        library = np
    ufunc = getattr(library, _RENAMED.get(name, name))
    if name == "log" and len(numbers) == 2:
        result = np.log(numbers[0]) / np.log(numbers[1])
    else:
        result = functools.reduce(ufunc, numbers[1:], abs(numbers[0])) if name == "hypot" else ufunc(*numbers)
    if name not in _NEVER_RAISING and not session.in_numba and is_traced(result):
        if len(numbers) == 1 and numbers[0].dtype.kind == "f" and name in _REFUSED:
            is_refused = _REFUSED[name](numbers[0])
        else:
            is_refused = functools.reduce(operator.and_, map(np.isfinite, numbers), ~np.isfinite(result))
        require_of_call(session, ~is_refused, f"calls {name} outside its domain")
    return WeakTensor.of(operand(result))


def _composed(session: Session, name: str, *args: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, *others = [cast(x, np.dtype(float)) for x in args]
    if name == "isclose":
        b = others[0]
        is_near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
        return truth(session, (a == b) | (is_near & np.isfinite(a - b)))
    return WeakTensor.of(operand(a.sum() if name == "fsum" else np.linalg.norm(a - others[0])))
