"""Activation functions, and the slopes that their gradients need at full precision."""

import functools
from typing import Any

import numpy as np

from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentTypeError
from autotape.kernels.codegen.gelu import gelu_logit
from autotape.ops.declare import public
from autotape.ops.numpy.ufuncs import Unary, unary

_ALWAYS = 2  # NumPy has no single call for these, so the kernel wins at any size


def _floating(x: Array) -> Array:
    return x.astype(np.result_type(x.dtype, 1.0), copy=False)


def _sigmoid(x: Array) -> Any:
    x = _floating(x)
    decay = np.exp(np.where(x.real > 0, -x, x))
    return np.where(x.real > 0, 1, decay) / (1 + decay)


def _approximate_gelu(x: Array) -> Any:
    x = _floating(x)
    return x * _sigmoid(np.asarray(gelu_logit(x)))


def _tanh_slope(x: Array) -> Any:
    x = _floating(x)
    decay = np.exp(np.where(x.real > 0, -x, x)) ** 2
    return 4 * decay / (1 + decay) ** 2


def _softplus(x: Array) -> Any:
    x = _floating(x)
    upper = x.real > 0
    return np.where(upper, x, 0) + np.log1p(np.exp(np.where(upper, -x, x)))


def _ndtr(x: Array) -> Any:
    from scipy import special

    x = _floating(x)
    return special.ndtr(x.astype(np.promote_types(x.dtype, float))).astype(x.dtype)


def _refusing_options(function: Unary, remedy: str) -> Unary:
    """Other libraries take an option where a ufunc takes `out`."""

    @public()
    @functools.wraps(function)
    def call(x: TensorLike, /, out: object = None, **options: object) -> Tensor:
        if out is None and not options:
            return function(x)
        if np.isscalar(out):
            raise ArgumentTypeError(
                f"the second argument of {call.__name__} is out, an array, but is {out!r}. {remedy}"
            )
        return function(x, out, **options)

    return call  # type: ignore[return-value]  # `wraps` has copied `op`


relu = _refusing_options(
    unary(
        "relu",
        lambda x: np.maximum(x, 0),
        doc="max(x, 0). The slope at 0 is 0.",
        kernel_from=512,
        chooses=True,
    ),
    "Leave out `inplace`. For a leak, use leaky_relu(x, slope).",
)
sigmoid = unary("sigmoid", _sigmoid, "special.expit", kernel_from=_ALWAYS, doc="1 / (1 + exp(-x)).")
softplus = _refusing_options(
    unary("softplus", _softplus, kernel_from=_ALWAYS, doc="log(1 + exp(x)), without overflow."),
    "For a `beta`, write softplus(beta * x) / beta.",
)
tanh_slope = unary("tanh_slope", _tanh_slope, kernel_from=_ALWAYS, doc="1 / cosh(x) ** 2.")
approximate_gelu = unary("nn.approximate_gelu", _approximate_gelu, kernel_from=_ALWAYS)
ndtr = unary("ndtr", _ndtr, "special.ndtr", doc="The standard normal distribution function.")
