"""Truncated Taylor series in two variables, which differentiate continued fractions in their parameters."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.tensor import Array

Orders = tuple[int, int]


@functools.cache
def _pairs(rows: int, columns: int) -> list[tuple[Orders, Orders, Orders]]:
    """(k, i, k - i) for each term k in order, and each i up to it other than the constant term."""
    return [
        ((m, n), (i, j), (m - i, n - j))
        for m, n in np.ndindex(rows, columns)
        for i, j in np.ndindex(m + 1, n + 1)
        if i or j
    ]


class Taylor:
    """One series for each element of an array. `terms[i, j]` multiplies da ** i * db ** j."""

    def __init__(self, terms: Array) -> None:
        self.terms = terms

    @classmethod
    def variable(cls, value: Array, axis: int, orders: Orders) -> "Taylor":
        terms = np.zeros((orders[0] + 1, orders[1] + 1, *value.shape))
        terms[0, 0] = value
        if orders[axis]:
            terms[1 - axis, axis] = 1
        return cls(terms)

    @classmethod
    def exponential(cls, value: Array, log_derivative: Callable[[int, int], Any], orders: Orders) -> "Taylor":
        """The series of a function, from its value and the derivatives of its logarithm."""
        exponent = np.zeros((orders[0] + 1, orders[1] + 1, len(value)))
        for i, j in list(np.ndindex(exponent.shape[:2]))[1:]:
            exponent[i, j] = log_derivative(i, j) / (math.factorial(i) * math.factorial(j))
        total = cls(np.zeros_like(exponent)) + 1
        for k in range(sum(orders), 0, -1):
            total = total * cls(exponent / k) + 1
        return total * value

    def highest_derivative(self) -> Array:
        rows, columns = self.terms.shape[:2]
        return self.terms[-1, -1] * (math.factorial(rows - 1) * math.factorial(columns - 1))

    def continued_fraction(self) -> "Taylor":
        """1 / (1 + c[0] / (1 + c[1] / ...)), where c is these series, listed along their first axis.

        Each level is a map t -> (p t + q) / (r t + 1). Neighbours are composed in pairs, so that the work
        takes few calls of NumPy. Their number is a power of two.
        """
        # Two levels, t -> c[0] / (1 + c[1] / (1 + t)), start it off.
        upper, lower = self._alternate()
        r = (lower * 0 + 1) / (lower + 1)
        p = q = upper * r
        while p.terms.shape[2] > 1:
            (p, next_p), (q, next_q), (r, next_r) = p._alternate(), q._alternate(), r._alternate()
            scale = r * next_q + 1
            composed = p * next_p + q * next_r, p * next_q + q, r * next_p + next_r
            p, q, r = (part / scale for part in composed)
        whole = Taylor(q.terms[:, :, 0])
        return (whole * 0 + 1) / (whole + 1)

    def _alternate(self) -> tuple["Taylor", "Taylor"]:
        return Taylor(self.terms[:, :, ::2]), Taylor(self.terms[:, :, 1::2])

    def __add__(self, other: Any) -> "Taylor":
        if isinstance(other, Taylor):
            return Taylor(self.terms + other.terms)
        terms = self.terms.copy()
        terms[0, 0] += other
        return Taylor(terms)

    def __sub__(self, other: Any) -> "Taylor":
        return self + other * -1

    def __mul__(self, other: Any) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor(self.terms * other)
        terms = self.terms * other.terms[0, 0]
        for k, i, rest in _pairs(*terms.shape[:2]):
            terms[k] += other.terms[i] * self.terms[rest]
        return Taylor(terms)

    def __truediv__(self, other: "Taylor") -> "Taylor":
        terms, divisor = self.terms / other.terms[0, 0], other.terms / other.terms[0, 0]
        for k, i, rest in _pairs(*terms.shape[:2]):
            terms[k] -= divisor[i] * terms[rest]
        return Taylor(terms)
