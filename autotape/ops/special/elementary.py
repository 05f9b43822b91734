"""Elementary functions under SciPy's names, the Box-Cox transforms, and convex losses."""

import math
from typing import Any

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.ops.declare import ANY, POSITIVE, primitive, public
from autotape.ops.nn import activations
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.ufuncs import Unary, binary, unary, with_options
from autotape.ops.special.gamma import in_double
from autotape.ops.special.logs import as_scipy_casts

_ABOVE_MINUS_ONE = (-1.0, math.inf)


def _fused_as(function: Unary) -> dict[str, Any]:
    """The fields of an op that differs from one of NumPy's in its dtypes, and in that it never warns."""
    ufunc = getattr(special, function.op.name)

    def expand(x: Tensor) -> Tensor | None:
        return None if x.dtype.kind == "c" else function(*as_scipy_casts(ufunc, x))

    return {"expand": expand, "domain": function.op.domain, "saturates": function.op.saturates}


log1p = unary("special.log1p", special.log1p, doc="log(1 + x), accurate near 0.", **_fused_as(ew.log1p))
expm1 = unary("special.expm1", special.expm1, doc="exp(x) - 1, accurate near 0.", **_fused_as(ew.expm1))
exp2 = unary("special.exp2", special.exp2, doc="2 ** x.", **_fused_as(ew.exp2))
cbrt = unary("special.cbrt", special.cbrt, doc="The real cube root.", **_fused_as(ew.cbrt))
exp10 = unary("special.exp10", special.exp10, saturates=True, doc="10 ** x.")
cosm1 = unary("special.cosm1", special.cosm1, doc="cos(x) - 1, accurate near 0.")
exprel = unary("special.exprel", special.exprel, doc="(exp(x) - 1) / x, which is smooth at 0.")

boxcox = binary(
    "special.boxcox",
    special.boxcox,
    domain=(POSITIVE, ANY),
    doc="(x ** lmbda - 1) / lmbda, which is smooth at lmbda = 0: `boxcox(x, lmbda)`.",
)
boxcox1p = binary(
    "special.boxcox1p",
    special.boxcox1p,
    domain=(_ABOVE_MINUS_ONE, ANY),
    doc="boxcox(1 + x, lmbda), accurate near x = 0.",
)
# These hold while the product of their inputs is above -1, which no interval for each can say.
_INVERSE_CASES = [Case((3,), [0.0, 0.02, -0.02]), Case([0.0, 0.02, -0.02], (3,))]
inv_boxcox = binary(
    "special.inv_boxcox", special.inv_boxcox, cases=_INVERSE_CASES, doc="The inverse of `boxcox`."
)
inv_boxcox1p = binary(
    "special.inv_boxcox1p", special.inv_boxcox1p, cases=_INVERSE_CASES, doc="The inverse of `boxcox1p`."
)

kl_div = binary("special.kl_div", special.kl_div, domain=POSITIVE, doc="x * log(x / y) - x + y.")
huber = binary(
    "special.huber",
    special.huber,
    domain=(POSITIVE, ANY),
    doc="r ** 2 / 2 while abs(r) is within delta, and linear beyond: `huber(delta, r)`.",
)
pseudo_huber = binary(
    "special.pseudo_huber",
    special.pseudo_huber,
    domain=(POSITIVE, ANY),
    doc="delta * (hypot(delta, r) - delta), a smooth `huber`: `pseudo_huber(delta, r)`.",
)


@public("special.softplus")
def softplus(x: TensorLike, **kwargs: Any) -> Tensor:
    """log(1 + exp(x)), without overflow. It takes the options of a ufunc."""
    return with_options(activations.softplus, (x,), kwargs.pop("out", None), **kwargs)


def _exponential_moment(x: Any, order: int) -> Any:
    """The integral of t ** order * exp(x t) from 0 to 1, for an array or a tensor."""
    near = abs(x) < max(2, order / 2)
    small, large = np.where(near, x, 0), np.where(near, 1, x)
    series = 0 * small
    for k in reversed(range(24 + 2 * order)):
        series = series * small + 1 / (math.factorial(k) * (order + k + 1))
    by_parts, top = np.expm1(large) / large, np.exp(large)
    for n in range(1, order + 1):
        by_parts = (top - n * by_parts) / large
    return np.where(near, series, by_parts)


def _expand_moment(x: Tensor, *, order: int) -> Tensor | None:
    return _exponential_moment(x.astype(float), order).astype(x.dtype) if x.dtype.kind == "f" else None


@primitive(
    "special.exprel_derivative", Family.ELEMENTWISE, expand=_expand_moment, cases=[Case((3,), order=1)]
)
@in_double
def exprel_derivative(x: Array, *, order: int) -> Array:
    return _exponential_moment(x, order)
