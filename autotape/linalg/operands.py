"""Brings arguments into the form that the primitives take: one dtype, and the same leading axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.shapes import broadcast_to, moveaxis
from autotape.sizes.shapes import broadcast_shapes


def floating(*arrays: TensorLike) -> list[Tensor]:
    """The arguments in their common LAPACK dtype. As in NumPy, integers count as float64."""
    tensors = list(map(operand, arrays))
    for x in tensors:
        if x.dtype.kind in "fc" and x.dtype.char not in "fdFD":
            raise ArgumentTypeError(f"linalg does not support {x.dtype}. Cast to float32 or float64 first.")
    dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else float for x in tensors])
    return [cast(x, dtype) for x in tensors]


def matrices(a: TensorLike, error: type[Exception] = LinAlgError) -> Tensor:
    """A matrix or a stack of them. SciPy's functions raise another class of error than NumPy's."""
    a = operand(a)
    if a.ndim < 2:
        raise error(f"expected a matrix or a stack of matrices, but got shape {a.shape}")
    return a


def square(a: TensorLike, error: type[Exception] = LinAlgError) -> Tensor:
    a = matrices(a, error)
    if a.shape[-2] != a.shape[-1]:
        raise error(f"the last two axes must be square, but the shape is {a.shape}")
    return a


def require_finite(wanted: bool, **tensors: Tensor) -> list[Tensor]:
    """SciPy's `check_finite`. Go on with the tensors that it returns, which carry the check into a trace."""
    return [_finite(x, name) if wanted else x for name, x in tensors.items()]


def _finite(x: Tensor, name: str) -> Tensor:
    if type(x._data) is np.ndarray and np.isfinite(x._data).all():  # which spares a copy
        return x
    message = f"{name} must not contain infs or NaNs. Pass check_finite=False to let them through."
    return checked(x, isfinite(x), message)


def stacked(*tensors: Tensor) -> list[Tensor]:
    """The matrices, broadcast to the same leading axes."""
    stack = broadcast_shapes(*[x.shape[:-2] for x in tensors])
    return [x if x.shape[:-2] == stack else broadcast_to(x, stack + x.shape[-2:]) for x in tensors]


def solution(solver: Callable[..., Tensor], a: Tensor, b: TensorLike, **attributes: Any) -> Tensor:
    """The solver's result for `b`, which is one vector or else a stack of matrices."""
    (a, b), n = floating(a, b), a.shape[-1]
    if not b.ndim or b.shape[-min(b.ndim, 2)] != n:
        raise ArgumentError(
            f"{n} equations need a vector of length {n} or matrices of {n} rows, but b has shape "
            f"{b.shape}. Pass a stack of vectors as b[..., None]."
        )
    if b.ndim == 1:
        return solver(*stacked(a, b[:, None]), **attributes)[..., 0].copy()
    if a.ndim == 2 and b.ndim > 2:  # one factorisation serves the whole stack
        columns = moveaxis(b, -2, 0)
        solved = solver(a, columns.reshape((n, math.prod(columns.shape[1:]))), **attributes)
        return moveaxis(solved.reshape(columns.shape), 0, -2).copy()
    return solver(*stacked(a, b), **attributes)
