"""`np.emath`, whose results turn complex if any input lies outside the real domain."""

from collections.abc import Callable

import numpy as np

from autotape.core.convert import cast, operand, peek
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.ops.declare import public
from autotape.ops.numpy import elementwise as ew


def _negative(x: Array) -> Array:
    return x < 0


def _beyond_one(x: Array) -> Array:
    return abs(x) > 1


def _admitted(a: TensorLike, is_outside: Callable[[Array], Array] = _negative) -> Tensor:
    x = operand(a)
    if x.dtype.kind == "c" or not is_outside(peek(x, "np.emath, whose dtype depends on data,")).any():
        return x
    return cast(x, np.dtype(np.complex64 if x.dtype.char in "fbBhH" else np.complex128))


def _extend(name: str, is_outside: Callable[[Array], Array]) -> None:
    public(f"lib.scimath.{name}")(lambda x: getattr(ew, name)(_admitted(x, is_outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _extend(_name, _negative)
for _name in ("arccos", "arcsin", "arctanh"):
    _extend(_name, _beyond_one)


@public("lib.scimath.logn")
def logn(n: TensorLike, x: TensorLike) -> Tensor:
    return ew.log(_admitted(x)) / ew.log(_admitted(n))


@public("lib.scimath.power")
def power(x: TensorLike, p: TensorLike) -> Tensor:
    p = operand(p)
    if p.dtype.kind == "i" and (peek(p, "np.emath.power, whose dtype depends on data,") < 0).any():
        p = p * 1.0
    return ew.power(_admitted(x), p)
