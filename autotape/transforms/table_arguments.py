"""Stands in, inside a trace, for an argument whose methods and operators are not NumPy's.

`series.std()` divides by n - 1, `np.sum(frame)` skips NaN and keeps the columns, and `matrix * array` is a
product of matrices. What means the same as for an array is traced. All else runs the function uncompiled.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import active
from autotape.core.tensor import Tensor, WeakTensor
from autotape.errors import NotCompilableError, user_line
from autotape.graph.ir import Value


class TableArgument(Tensor):
    __slots__ = ("_kind", "_not_tensors")
    __array_priority__ = 2000
    _kind: type
    _not_tensors: frozenset[Value]  # the inputs of the trace that the caller gave as arrays or floats

    @classmethod
    def of(cls, tensor: Tensor, kind: type, not_tensors: frozenset[Value]) -> "TableArgument":
        table = object.__new__(cls)
        table._data, table._id, table._view = tensor._data, tensor._id, None
        table._kind, table._not_tensors = kind, not_tensors
        return table

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotCompilableError(
            f"the code at {user_line()} uses a {self._kind.__name__} in a way that may differ from an "
            "array's. Pass np.asarray of it."
        )

    def __getattribute__(self, name: str) -> object:
        if name[0] != "_" and name not in ("shape", "ndim", "size", "dtype"):
            self._refuse()
        return object.__getattribute__(self, name)

    def _elementwise(self, function: Callable[..., Tensor], *operands: object) -> Tensor:
        """Uncompiled, the result is a tensor if an operand is, and else another table."""
        if sum(type(x) is TableArgument for x in operands) > 1:  # pandas would align their labels
            self._refuse()
        result = function(*[operand(x) if type(x) is TableArgument else x for x in operands])
        if any(map(self._is_tensor_uncompiled, operands)):
            return result
        return TableArgument.of(result, self._kind, self._not_tensors)

    def _is_tensor_uncompiled(self, x: object) -> bool:
        if not isinstance(x, Tensor) or type(x) in (TableArgument, WeakTensor):
            return False
        if type(x._data) is not Value or any(record.is_recording(x) for record in active().records):
            return True
        needed = {x._data}
        for node in reversed(x._data.trace.nodes):
            if not needed.isdisjoint(node.outputs):
                needed = needed.difference(node.outputs).union(node.inputs)
        return any(value.constant is None for value in needed - self._not_tensors)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Tensor:
        if method != "__call__" or options or ufunc.nout > 1:
            self._refuse()
        return self._elementwise(ufunc, *inputs)

    def __array_function__(self, function: object, types: object, args: object, kwargs: object) -> NoReturn:
        self._refuse()


def _operator(name: str) -> Callable[..., Tensor]:
    def method(self: TableArgument, *others: object) -> Tensor:
        is_product = "pow" in name or (
            name in ("mul", "rmul") and not np.isscalar(others[0]) and type(others[0]) is not WeakTensor
        )
        if self._kind is np.matrix and is_product:
            self._refuse()
        return self._elementwise(getattr(Tensor, f"__{name}__"), self, *others)

    return method


_TWO_SIDED = ("add", "sub", "mul", "truediv", "pow", "matmul", "and", "or")
for _name in (*_TWO_SIDED, *[f"r{name}" for name in _TWO_SIDED], "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(TableArgument, f"__{_name}__", _operator(_name))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(TableArgument, f"__{_name}__", _operator(_name))
for _name in ("floordiv", "rfloordiv", "mod", "rmod", "getitem", "setitem", "iter", "contains", "round"):
    setattr(TableArgument, f"__{_name}__", TableArgument._refuse)
setattr(TableArgument, "_update", TableArgument._refuse)  # noqa: B010
