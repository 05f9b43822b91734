"""Logarithms of probabilities: entropies, log-odds, and sums of exponentials with SciPy's signatures."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from autotape.core.convert import cast, promote
from autotape.core.tensor import Axis, Tensor, TensorLike
from autotape.ops.declare import ANY, POSITIVE, public
from autotape.ops.nn import softmax as plain
from autotape.ops.nn.activations import softplus
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isfinite, isnan
from autotape.ops.numpy.reductions import axes_of, count_of
from autotape.ops.numpy.ufuncs import Binary, binary, unary


def as_scipy_casts(ufunc: np.ufunc, *inputs: Tensor) -> list[Tensor]:
    dtype = ufunc(*[np.ones(1, x.dtype) for x in inputs]).dtype
    return [cast(x, dtype) for x in inputs]


def _x_log_y(name: str, logarithm: Callable[[Tensor], Tensor], pole: float, doc: str) -> Binary:
    def expand(x: Tensor, y: Tensor) -> Tensor:
        x, y = as_scipy_casts(special.xlogy, x, y)
        log = logarithm(y)
        return x * ew.where((x == 0) & ~isfinite(log) & ~isnan(y), 0, log)

    plain, domain = getattr(special, name), (ANY, (pole, math.inf))
    return binary(f"special.{name}", plain, domain=domain, expand=expand, doc=doc)


xlogy = _x_log_y("xlogy", ew.log, 0.0, "x * log(y), and 0 where `x` is 0.")
xlog1py = _x_log_y("xlog1py", ew.log1p, -1.0, "x * log1p(y), and 0 where `x` is 0.")
log_expit = unary(
    "special.log_expit",
    special.log_expit,
    expand=lambda x: -softplus(-as_scipy_casts(special.log_expit, x)[0]),
    doc="log(expit(x)), accurate in both tails.",
)
logit = unary("special.logit", special.logit, domain=(0.0, 1.0), doc="log(x / (1 - x)).")
entr = unary("special.entr", special.entr, domain=POSITIVE, doc="-x * log(x), and 0 at 0.")
rel_entr = binary(
    "special.rel_entr", special.rel_entr, domain=POSITIVE, doc="x * log(x / y), and 0 at x = 0."
)


# SciPy's logsumexp never dispatches, so its key stays with at.logsumexp, which is tested against it.
def logsumexp(
    a: TensorLike, axis: Axis = None, b: TensorLike = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))), without overflow. `return_sign` gives the log of its size, and its sign."""
    a, weights = promote((a, 1.0 if b is None else b))
    a = cast(a, np.result_type(a.dtype, weights.dtype, 1.0))
    a = a if a.ndim else a[None]
    if b is None and not return_sign:
        return plain.logsumexp(a, axis, keepdims)
    used = weights != 0
    counted = ew.where(used, a, -math.inf)
    axes = axes_of(counted, axis)
    if not count_of(counted.shape, axes):
        result = plain.logsumexp(counted, axes, keepdims)
        return (result, ew.sign(result)) if return_sign else result
    top = ew.stop_gradient_op(counted.real).max(axes, keepdims=True)
    shift = ew.where(isfinite(top), top, 0)
    shifted = a - shift
    # A term of weight zero still has a slope in that weight, so it is dropped only if it is not finite.
    kept = used | (shifted.real < math.log(np.finfo(a.dtype).max) - 1)
    total = (weights * ew.exp(ew.where(kept, shifted, -math.inf))).sum(axes, keepdims=keepdims)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = ew.log(abs(total) if return_sign else total) + shift.reshape(total.shape)
    return (result, ew.sign(total)) if return_sign else result


@public("special.softmax")
def softmax(x: TensorLike, axis: Axis = None) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`, or over all of `x`."""
    return plain.softmax(x, axis)


@public("special.log_softmax")
def log_softmax(x: TensorLike, axis: Axis = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    return plain.log_softmax(x, axis)
