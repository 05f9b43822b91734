"""Ops on complex values, written with real ops on their parts. Those fuse and vectorise.

The compiler uses all of them, and eager code those that NumPy computes one element at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.dispatch import run
from autotape.core.op import Op
from autotape.core.tensor import Array, Tensor, wrap
from autotape.graph.elementwise_kernel import fuse
from autotape.graph.guesses import REFUSE_NAN
from autotape.kernels.runtime.probes import is_finite
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy import logic
from autotape.ops.numpy.elementary import complex_from_parts
from autotape.ops.numpy.products import matmul_op

Parts = tuple[Tensor, Tensor]


def times(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    return a * c - b * d, a * d + b * c


def _over(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    """Smith's method, in which nothing overflows on the way."""
    is_flat = abs(c) >= abs(d)
    larger, smaller = ew.where(is_flat, c, d), ew.where(is_flat, d, c)
    ratio = ew.where(larger == 0, 0, smaller / larger)
    size = ew.where(larger == 0, abs(larger), larger + smaller * ratio)
    real = ew.where(larger == 0, a, ew.where(is_flat, a + b * ratio, a * ratio + b))
    imaginary = ew.where(larger == 0, b, ew.where(is_flat, b - a * ratio, b * ratio - a))
    return real / size, imaginary / size


def _size(a: Tensor, b: Tensor) -> Tensor:
    """`hypot`, without a call for each element."""
    info, larger = np.finfo(a.dtype), ew.maximum(abs(a), abs(b))
    factor, limit = (a.dtype.type(2.0 ** (info.maxexp * share // 8)) for share in (5, 3))
    scale = ew.where(larger > limit, 1 / factor, ew.where(larger < 1 / limit, factor, a.dtype.type(1)))
    size = ew.sqrt(ew.square(a * scale) + ew.square(b * scale)) / scale
    return ew.where(logic.isinf(a) | logic.isinf(b), np.inf, size)


def _exp(a: Tensor, b: Tensor) -> Parts:
    size = ew.exp(a)
    vanishes = (size == 0) & ~logic.isfinite(b)
    return ew.where(vanishes, 0, size * ew.cos(b)), ew.where(
        vanishes | (b == 0), ew.where(b == 0, b, 0), size * ew.sin(b)
    )


def _sqrt(a: Tensor, b: Tensor) -> Parts:
    larger = ew.sqrt(0.5 * abs(a) + 0.5 * _size(a, b))
    smaller = ew.where(larger == 0, 0, ew.where(logic.isinf(b), np.inf, abs(b) / (2 * larger)))
    return ew.where(a >= 0, larger, smaller), ew.copysign(ew.where(a >= 0, smaller, larger), b)


def _sign(a: Tensor, b: Tensor) -> Parts:
    size = _size(a, b)
    size = ew.where(size == 0, 1, size)
    return a / size, b / size


def _zero_rule(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    vanishes = (c == 0) & (d == 0) & (logic.isnan(a) | logic.isnan(b))
    return ew.where(vanishes, 0, a), ew.where(vanishes, 0, b)


FORMS: dict[Op, Callable[..., Any]] = {
    ew.real_op.op: lambda a, b: a,
    ew.imag_op.op: lambda a, b: b,
    complex_from_parts.op: lambda a, _, b, __: (a, b),
    ew.conjugate.op: lambda a, b: (a, -b),
    ew.multiply.op: times,
    ew.square.op: lambda a, b: times(a, b, a, b),
    ew.divide.op: _over,
    ew.reciprocal.op: lambda c, d: _over(wrap(np.ones((), c.dtype)), wrap(np.zeros((), c.dtype)), c, d),
    ew.absolute.op: _size,
    ew.sign.op: _sign,
    ew.exp.op: _exp,
    ew.sqrt.op: _sqrt,
    ew.sin.op: lambda a, b: (ew.sin(a) * ew.cosh(b), ew.cos(a) * ew.sinh(b)),
    ew.cos.op: lambda a, b: (ew.cos(a) * ew.cosh(b), -ew.sin(a) * ew.sinh(b)),
    ew.sinh.op: lambda a, b: (ew.sinh(a) * ew.cos(b), ew.cosh(a) * ew.sin(b)),
    ew.cosh.op: lambda a, b: (ew.cosh(a) * ew.cos(b), ew.sinh(a) * ew.sin(b)),
    ew.zero_rule.op: _zero_rule,
    logic.equal.op: lambda a, b, c, d: (a == c) & (b == d),
    logic.not_equal.op: lambda a, b, c, d: (a != c) | (b != d),
    logic.isnan.op: lambda a, b: logic.isnan(a) | logic.isnan(b),
    logic.isinf.op: lambda a, b: logic.isinf(a) | logic.isinf(b),
    logic.isfinite.op: lambda a, b: logic.isfinite(a) & logic.isfinite(b),
    matmul_op.op: lambda a, b, c, d: (a @ c - b @ d, a @ d + b @ c),
    REFUSE_NAN: lambda a, b: run(REFUSE_NAN, (a,), {}) & run(REFUSE_NAN, (b,), {}),
}


@functools.cache
def _kernel(op: Op) -> Callable[..., Any]:
    return fuse(FORMS[op])


def _in_vectors(op: Op, z: Array) -> Any:
    """NumPy has the last word on infinities and NaNs, and gives its warnings for them."""
    assert op.ufunc is not None
    parts = _kernel(op)(z.real, z.imag) if z.dtype.char in "FD" else None
    if parts is None or not all(map(is_finite, parts)):
        return op.ufunc(z)
    result = np.empty_like(z)
    result.real, result.imag = parts
    return result


for _function in (ew.exp, ew.sqrt, ew.sin, ew.cos, ew.sinh, ew.cosh):
    _function.op.on_complex = functools.partial(_in_vectors, _function.op)
