"""Functions for which ONNX has no operator, or ONNX Runtime none in float64. All are computed in float64."""

import math
from collections.abc import Callable

import numpy as np

from autotape.core.convert import cast
from autotape.core.op import Declared
from autotape.core.tensor import Tensor
from autotape.export.builder import FLOAT32, FLOAT64
from autotape.export.scope import formula
from autotape.kernels.codegen.gelu import gelu_logit
from autotape.ops.nn import activations
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.elementwise import copysign, exp, expm1, log, log1p, sin, sqrt, where
from autotape.ops.numpy.logic import isinf, signbit
from autotape.ops.special import elementary, logs, normal

Function = Callable[..., Tensor]
_LARGE = 1e9  # from here on, 1 + x * x is x * x
_TAIL, _TERMS = 2.5, 45  # where erf's series gives way to the continued fraction, and the length of both


def _in_double(op: Declared) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        formula(op)(lambda *inputs: function(*[cast(x, FLOAT64) for x in inputs]))
        return function

    return enter


@_in_double(ew.log1p)
def _log1p(x: Tensor) -> Tensor:
    """The ratio makes up for the rounding of 1 + x."""
    near = 1 + x
    return where(near == 1, x, log(near) * where(x < _LARGE, x / (near - 1), 1))


@_in_double(ew.expm1)
def _expm1(x: Tensor) -> Tensor:
    near = exp(x)
    return where(near == 1, x, (near - 1) * where(abs(x) < 1, x / log(near), 1))


def _snapped(estimate: Tensor, x: Tensor, inverse: Function) -> Tensor:
    """Whole where the exact result is, so that the floor of log10(1000) is 3."""
    whole = ew.rint(estimate)
    return where(inverse(whole) == x, whole, estimate)


@_in_double(ew.sinh)
def _sinh(x: Tensor) -> Tensor:
    grown = expm1(abs(x))
    return copysign(where(grown < _LARGE, (grown + grown / (grown + 1)) / 2, _cosh(x)), x)


@_in_double(ew.cosh)
def _cosh(x: Tensor) -> Tensor:
    root = exp(abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


@_in_double(ew.arctan)
def _arctan(x: Tensor) -> Tensor:
    """One step from the result in float32, which triples its digits."""
    is_steep = abs(x) > 1
    slope = where(is_steep, 1 / x, x)
    rough = cast(ew.arctan(cast(slope, FLOAT32)), FLOAT64)
    tangent = ew.tan(rough)
    angle = rough + (slope - tangent) / (1 + slope * tangent)
    return where(is_steep, copysign(math.pi / 2, x) - angle, angle)


@_in_double(ew.arctan2)
def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    height, width = abs(y), abs(x)
    angle = ew.arctan(where(height == width, cast(height != 0, FLOAT64), height / width))
    return copysign(where(signbit(x), math.pi - angle, angle), y)


@_in_double(ew.arcsinh)
def _arcsinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return copysign(where(size > _LARGE, log(size) + math.log(2), near), x)


@_in_double(ew.arccosh)
def _arccosh(x: Tensor) -> Tensor:
    return where(x > _LARGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


@_in_double(ew.hypot)
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    long, short = ew.maximum(abs(x), abs(y)), ew.minimum(abs(x), abs(y))
    return where(isinf(x) | isinf(y), math.inf, long * sqrt(1 + ew.square(where(long == 0, 0, short / long))))


@_in_double(ew.logaddexp)
def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return ew.maximum(x, y) + log1p(exp(where(x == y, 0, -abs(x - y))))


@_in_double(activations.sigmoid)
def _sigmoid(x: Tensor) -> Tensor:
    decay = exp(-abs(x))
    return where(x > 0, 1, decay) / (1 + decay)


def _erf_near_zero(x: Tensor) -> Tensor:
    twice_square = 2 * x * x
    total = twice_square * 0 + 1
    for n in range(_TERMS, 0, -1):
        total = 1 + total * twice_square / (2 * n + 1)
    return 2 / math.sqrt(math.pi) * x * exp(-x * x) * total


def _erfc_in_tail(x: Tensor) -> Tensor:
    fraction = x
    for n in range(_TERMS, 0, -1):
        fraction = x + n / 2 / fraction
    return exp(-x * x) / (math.sqrt(math.pi) * fraction)


@_in_double(normal.erf)
def _erf(x: Tensor) -> Tensor:
    return where(abs(x) < _TAIL, _erf_near_zero(x), copysign(1 - _erfc_in_tail(abs(x)), x))


@_in_double(normal.erfc)
def _erfc(x: Tensor) -> Tensor:
    tail = _erfc_in_tail(abs(x))
    return where(abs(x) < _TAIL, 1 - _erf_near_zero(x), where(x < 0, 2 - tail, tail))


_SHORT: list[tuple[Declared, Function]] = [
    (ew.cos, lambda x: 1 - 2 * ew.square(sin(x / 2))),
    (ew.tan, lambda x: sin(x) / ew.cos(x)),
    (ew.arcsin, lambda x: _arctan2(x, sqrt((1 - x) * (1 + x)))),
    (ew.arccos, lambda x: _arctan2(sqrt((1 - x) * (1 + x)), x)),
    (ew.arctanh, lambda x: (log1p(x) - log1p(-x)) / 2),
    (ew.exp2, lambda x: 2.0**x),
    (ew.log2, lambda x: _snapped(log(x) / math.log(2), x, lambda n: 2.0**n)),
    (ew.log10, lambda x: _snapped(log(x) / math.log(10), x, lambda n: 10.0**n)),
    (ew.cbrt, lambda x: _snapped(copysign(abs(x) ** (1 / 3), x), x, lambda n: n * n * n)),
    (activations.softplus, lambda x: _logaddexp(x, cast(0, FLOAT64))),
    (activations.tanh_slope, lambda x: 1 / ew.square(_cosh(x))),
    (activations.approximate_gelu, lambda x: x * _sigmoid(gelu_logit(x))),
    (activations.ndtr, lambda x: _erfc(x * -math.sqrt(0.5)) / 2),
    (elementary.exp10, lambda x: 10.0**x),
    (logs.logit, lambda x: log(x) - log1p(-x)),
    (logs.entr, lambda x: where(x == 0, 0, where(x < 0, -np.inf, -x * log(x)))),
]
for _op, _function in _SHORT:
    _in_double(_op)(_function)
