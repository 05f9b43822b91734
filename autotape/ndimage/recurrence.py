"""The linear recurrence behind recursive filters and the coefficients of splines.

It is an op and not a plain scan, so that eager code takes no Python step for each sample, and so that its
gradient, the same recurrence run backwards, keeps the result alone.
"""

import functools

import numpy as np

from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Spec, Tensor
from autotape.gradients.declare import gradient_of
from autotape.ndimage.boundaries import extended
from autotape.ndimage.sliding import window_sums
from autotape.ops.declare import primitive
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.transforms.control_flow import scan
from autotape.transforms.vmap import vmap


def _spec(x: Array | Spec, feedback: Array | Spec) -> Spec:
    return Spec(x.shape, np.result_type(x.dtype, feedback.dtype, 1.0))


def _as_scan(x: Tensor, feedback: Tensor) -> Tensor:
    weights = moveaxis(feedback, -1, 0)[..., None]

    def step(past: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        y = sample - (past * weights).sum(0)
        return concatenate([y[None], past[:-1]]), y

    start = zeros((len(weights), *x.shape[:-1]), _spec(x._data, feedback._data).dtype)
    return moveaxis(scan(step, start, moveaxis(x, -1, 0))[1], 0, -1)


@primitive(
    "ndimage.recurrence",
    Family.STACKED,
    shape_rule=_spec,
    expand=_as_scan,
    cases=[Case((2, 4), (2,)), Case((1, 2), (3,)), Case((2, 1, 3), (2, 1))],
)
def recurrence_op(x: Array, feedback: Array) -> Array:
    """`y[i] = x[i] - sum(feedback[k] * y[i - 1 - k])`, along the rows of matrices that each have a vector."""
    from scipy.signal import lfilter

    y = np.empty(*_spec(x, feedback))
    one = np.ones(1, y.dtype)
    for i in np.ndindex(x.shape[:-2]) if y.size else ():
        y[i] = lfilter(one, np.concatenate([one, feedback[i]]), x[i])
    return y


def _lagged_products(g: Tensor, y: Tensor, order: int) -> Tensor:
    if g.ndim > 2:
        return vmap(functools.partial(_lagged_products, order=order))(g, y)
    return window_sums(extended(y, [(0, 0), (order, 0)], "constant")[:, :-1], g)[0, ::-1]


@gradient_of("ndimage.recurrence", wrt="x")
def recurrence_gradient_x(g: Tensor, feedback: Tensor) -> Tensor:
    return recurrence_op(g[..., ::-1], feedback)[..., ::-1]


@gradient_of("ndimage.recurrence", wrt="feedback")
def recurrence_gradient_feedback(g: Tensor, feedback: Tensor, out: Tensor) -> Tensor:
    return -_lagged_products(recurrence_gradient_x(g, feedback), out, feedback.shape[-1])


def recurrence(x: Tensor, feedback: Tensor) -> Tensor:
    """`recurrence_op` along the last axis, with one vector for all lines."""
    if not x.size or not feedback.size:
        return x
    return recurrence_op(x.reshape((-1, x.shape[-1])), feedback).reshape(x.shape)
