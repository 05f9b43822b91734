"""The series of `np.polynomial`, lowest degree first.

NumPy does not dispatch most of these functions, so they are reached from code under `at.function`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, operand, peek
from autotape.core.tensor import Tensor, TensorLike, WeakTensor
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import public
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.creation import ones, zeros
from autotape.ops.numpy.polynomials import fit_samples, least_squares, weighted
from autotape.ops.numpy.shapes import stack
from autotape.sizes.shapes import static_int

# From k to the (a, b, c) of P[k + 1] = (a * x + b) * P[k] - c * P[k - 1], where P[0] = 1.
Recurrence = Callable[[int], tuple[float, float, float]]
_BASES: dict[str, Recurrence] = {
    "polynomial.poly": lambda k: (1, 0, 0),
    "chebyshev.cheb": lambda k: (2 if k else 1, 0, 1),
    "legendre.leg": lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1)),
    "hermite.herm": lambda k: (2, 0, 2 * k),
    "hermite_e.herme": lambda k: (1, 0, k),
    "laguerre.lag": lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)),
}


class _Basis:
    """The functions of one family of polynomials, under the endings of NumPy's names."""

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence = recurrence

    def _step(self, k: int, x: TensorLike, last: Tensor, weight: float, before: Tensor | None) -> Tensor:
        a, b, _ = self.recurrence(k)
        result = (a * x + b if b else x if a == 1 else a * x) * last
        return result - weight * before if weight and before is not None else result

    def val(self, x: TensorLike, c: TensorLike, tensor: bool = True) -> Tensor:
        """By Clenshaw's recurrence."""
        c = inexact(c)
        c = c if c.ndim else c[None]
        if type(x) not in (*PYTHON_NUMBERS, WeakTensor):
            x = operand(x)
            c = c.reshape(c.shape + (1,) * x.ndim) if tensor else c
        last, before = c[-1] + x * 0, None
        for k in reversed(range(len(c) - 1)):
            last, before = c[k] + self._step(k, x, last, self.recurrence(k + 1)[2], before), last
        return last

    def _at_points(self, c: TensorLike, *coordinates: TensorLike) -> Tensor:
        first, *others = map(operand, coordinates)
        if any(x.shape != first.shape for x in others):
            raise ArgumentError(f"the coordinates must all have one shape, here {first.shape}")
        result = self.val(first, c)
        for x in others:
            result = self.val(x, result, tensor=False)
        return result

    def val2d(self, x: TensorLike, y: TensorLike, c: TensorLike) -> Tensor:
        return self._at_points(c, x, y)

    def val3d(self, x: TensorLike, y: TensorLike, z: TensorLike, c: TensorLike) -> Tensor:
        return self._at_points(c, x, y, z)

    def grid2d(self, x: TensorLike, y: TensorLike, c: TensorLike) -> Tensor:
        return self.val(y, self.val(x, c))

    def grid3d(self, x: TensorLike, y: TensorLike, z: TensorLike, c: TensorLike) -> Tensor:
        return self.val(z, self.grid2d(x, y, c))

    def vander(self, x: TensorLike, deg: int) -> Tensor:
        x, deg = inexact(x), static_int(deg, "deg")
        if deg < 0:
            raise ArgumentError(f"deg must not be negative, but is {deg}")
        x = x if x.ndim else x[None]
        columns = [ones(x.shape, x.dtype)]
        for k in range(deg):
            columns.append(self._step(k, x, columns[k], self.recurrence(k)[2], columns[k - 1] if k else None))
        return stack(columns, -1)

    def fit(
        self,
        x: TensorLike,
        y: TensorLike,
        deg: TensorLike,
        rcond: TensorLike = None,
        full: bool = False,
        w: TensorLike = None,
    ) -> Any:
        (x, y), given = fit_samples(x, y), peek(deg, "Using it as the degree of a fit")
        if given.ndim > 1 or given.dtype.kind not in "iu" or not given.size:
            raise ArgumentTypeError("deg must be an integer, or a vector of integers that is not empty")
        if given.min() < 0:
            raise ArgumentError(f"deg must not be negative, but is {given}")
        degrees = np.sort(given) if given.ndim else np.arange(int(given) + 1)
        rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
        basis, y = weighted(self.vander(x, degrees[-1])[:, degrees], y, w)
        fitted, residuals, rank, singular, _ = least_squares(basis, y, rcond, not full)
        result = zeros((degrees[-1] + 1, *fitted.shape[1:]), fitted.dtype)
        result[degrees] = fitted
        return (result, [residuals, rank, singular, rcond]) if full else result


def _register() -> None:
    for prefix, recurrence in _BASES.items():
        basis = _Basis(recurrence)
        for ending in ("val", "val2d", "val3d", "grid2d", "grid3d", "vander", "fit"):
            public(f"polynomial.{prefix}{ending}")(getattr(basis, ending))


_register()
