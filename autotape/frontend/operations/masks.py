"""`x[mask]` for a traced mask.

Its length is not known, so ops work on all of `x`, and reductions apply the mask.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Tensor, WeakTensor
from autotape.errors import OutOfRangeError
from autotape.frontend.operations.stand_ins import ELEMENTWISE, REDUCTIONS, ArrayStandIn, neutral_for
from autotape.frontend.state.kinds import expect, is_atom, refuse
from autotape.ops.numpy.elementwise import where


class Masked(ArrayStandIn):
    """The rows of `rows` where `mask` holds."""

    description = "a selection by a traced mask, whose length depends on data"

    def __init__(self, rows: Tensor, mask: Tensor) -> None:
        self.rows, self.mask, self.ndim, self.dtype = rows, mask, rows.ndim, rows.dtype

    @classmethod
    def of(cls, x: Tensor, mask: Tensor) -> Masked:
        if mask.shape != x.shape[: mask.ndim]:
            raise OutOfRangeError(f"a boolean index of shape {mask.shape} did not match shape {x.shape}")
        return cls(x.reshape(mask.size, *x.shape[mask.ndim :]).copy(), mask.reshape(mask.size).copy())

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(
            "needs the length of a selection by a traced mask. Reduce it, assign it under the mask, or use "
            "np.where"
        )

    __array__ = __len__ = __iter__ = __bool__ = __setitem__ = __float__ = __repr__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name in REDUCTIONS.values():
            return functools.partial(self._reduced, name)
        if name in ("astype", "copy", "clip", "round", "conj", "dot"):
            return (
                functools.partial(self._mapped, getattr(Tensor, name), self)
                if name != "dot"
                else self.__matmul__
            )
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    def __getitem__(self, index: Any) -> Masked:
        if type(index) is not tuple or index[:1] != (slice(None),) or not is_atom(index):
            self._refuse()
        return Masked(self.rows[index], self.mask)

    @property
    def count(self) -> Tensor:
        return WeakTensor.of(self.mask.sum())

    @property
    def size(self) -> Tensor:
        return self.count * math.prod(self.rows.shape[1:])

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.count, *self.rows.shape[1:]

    def rows_for(self, value: Any) -> Any:
        """An operand, lined up with all the rows."""
        if type(value) is not Masked:
            if np.ndim(value) > self.ndim or (np.ndim(value) == self.ndim and np.shape(value)[0] != 1):
                self._refuse()
            return value
        if value.ndim != self.ndim or value.mask.shape != self.mask.shape:
            self._refuse()
        if value.mask is not self.mask:
            expect((value.mask == self.mask).all(), "combines selections by different masks")
        return value.rows

    def _mapped(self, function: Callable[..., Tensor], *operands: Any, **options: Any) -> Masked:
        rows = [
            self.rows_for(x) if isinstance(x, Masked | Tensor | np.ndarray | list) else x for x in operands
        ]
        return Masked(function(*rows, **options), self.mask)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Masked:
        if (
            ufunc is np.matmul
            and inputs[0] is self
            and self.ndim == 2
            and type(inputs[1]) is not Masked
            and np.ndim(inputs[1]) < 3
        ):
            return Masked(self.rows @ inputs[1], self.mask)
        if method != "__call__" or options or ufunc.nout > 1 or ufunc.signature:
            self._refuse()
        return self._mapped(ufunc, *inputs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function in REDUCTIONS and args[0] is self:
            return self._reduced(REDUCTIONS[function], *args[1:], **kwargs)
        if function is np.linalg.norm and len(args) == 1 and kwargs.keys() <= {"axis"}:
            return np.sqrt((abs(self) ** 2).sum(**kwargs))
        if function in (np.asarray, np.array) and args[0] is self:
            return (
                self._mapped(Tensor.astype, self, *args[1:], **kwargs)
                if len(args) > 1 or kwargs
                else self.copy()
                if function is np.array
                else self
            )
        if function not in ELEMENTWISE or (function is np.where and len(args) == 1):
            self._refuse()
        return self._mapped(function, *args, **kwargs)

    def _reduced(self, name: str, axis: int | None = None, *, keepdims: bool = False, ddof: int = 0) -> Any:
        rows, options = self.rows, {"ddof": ddof} if ddof else {}
        if axis is not None and axis % self.ndim:
            return Masked(getattr(rows, name)(axis, keepdims=keepdims, **options), self.mask)
        mask = self.mask.reshape(-1, *[1] * (self.ndim - 1))
        if name in ("mean", "var", "std"):
            rows = rows if rows.dtype.kind in "fc" else rows.astype(float)
            count = cast(self.size if axis is None else self.count, np.finfo(rows.dtype).dtype)
            mean = where(mask, rows, 0).sum(axis, keepdims=keepdims) / count
            if name == "mean":
                return mean
            variance = (abs(where(mask, rows - mean, 0)) ** 2).sum(axis, keepdims=keepdims) / np.maximum(
                count - ddof, 0
            )
            return variance if name == "var" else np.sqrt(variance)
        if name in ("max", "min"):
            expect(self.mask.any(), f"takes the {name} of an empty selection")
        return getattr(where(mask, rows, neutral_for(name, rows.dtype)), name)(axis, keepdims=keepdims)
