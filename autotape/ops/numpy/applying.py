"""NumPy's functions that call a function of the user's."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, operand, peek
from autotape.core.dispatch import ACTIVE, active
from autotape.core.interpreter import Interpreter
from autotape.core.op import Attributes, Family, Inputs, Op, Result
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.indexing import with_item
from autotape.ops.numpy.shapes import as_tensor, broadcast_to, expand_dims, moveaxis, stack
from autotape.sizes.shapes import static_shape

__all__ = ["apply_along_axis", "apply_over_axes", "piecewise"]

Function = Callable[..., TensorLike]


def along_rows(each: Callable[[Tensor], Tensor], axis: int, arr: TensorLike) -> Tensor:
    """`apply_along_axis`, given a function from the matrix of all vectors to the stack of their results."""
    x = as_tensor(arr)
    axis = normalize_axis_index(axis, x.ndim)
    moved = moveaxis(x, axis, -1)
    others = moved.shape[:-1]
    if 0 in others:
        raise ArgumentError(f"shape {x.shape} has no vectors along axis {axis}, so the result has no shape")
    results = each(moved.reshape((math.prod(others), x.shape[axis])))
    own = range(results.ndim - 1)
    results = results.reshape(others + results.shape[1:])
    return moveaxis(results, [len(others) + i for i in own], [axis + i for i in own]).copy()


def apply_along_axis(func1d: Function, axis: int, arr: TensorLike, *args: object, **kwargs: object) -> Tensor:
    """The results of `func1d` for each vector along an axis, whose place their own axes take."""

    def each(rows: Tensor) -> Tensor:
        results = [operand(func1d(row, *args, **kwargs)).copy() for row in rows]
        first = results[0]  # as in NumPy, it decides the shape and the dtype
        return stack([broadcast_to(cast(result, first.dtype), first.shape) for result in results])

    return along_rows(each, axis, arr)


def apply_over_axes(func: Function, a: TensorLike, axes: int | Sequence[int]) -> Tensor:
    """`func(a, axis)` for one axis after another. An axis that it removes is put back with size 1."""
    x = as_tensor(a)
    for axis in static_shape(axes):
        axis = normalize_axis_index(axis, x.ndim)
        result = as_tensor(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ArgumentError(f"func must keep all axes or remove one, but gave shape {result.shape}")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


class _Observer(Interpreter):
    """Finds out whether a function treats each element of a vector by itself, and what numbers it uses."""

    def __init__(self, below: Interpreter, vector: Tensor) -> None:
        super().__init__(below)
        self.shape, self.is_elementwise = vector.shape, True
        self.derived = {id(vector._data): vector._data}
        self.uniform: dict[int, object] = {}
        self.numbers: list[object] = []

    def _is_uniform(self, x: Tensor) -> bool:
        data = x._data
        if type(data) is np.ndarray:
            self.numbers.append(data.flat[:1].tobytes())
            return x.size == 1 or bool((data == data.flat[:1]).all())
        return x.size == 1 or id(data) in self.uniform

    def admits(self, x: Tensor) -> bool:
        """Beside the vector, only what is the same for all its elements may take part."""
        return x.shape == self.shape if id(x._data) in self.derived else self._is_uniform(x)

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        result = self.below.apply(op, inputs, attributes)
        made = {id(part._data): part._data for part in (result if isinstance(result, tuple) else [result])}
        is_admitted, is_elementwise = all(list(map(self.admits, inputs))), op.family is Family.ELEMENTWISE
        if any(id(x._data) in self.derived for x in inputs):
            self.is_elementwise &= is_admitted and is_elementwise
            self.derived.update(made)
        elif is_admitted and (is_elementwise or op.family is Family.VIEW):
            self.uniform.update(made)
        return result


def _observed(function: Callable[[Tensor], TensorLike], vector: Tensor) -> tuple[Tensor, list[object] | None]:
    """The result and, if the function is elementwise, the numbers that it used."""
    observer = _Observer(active(), vector)
    token = ACTIVE.set(observer)
    try:
        result = operand(function(vector))
    finally:
        ACTIVE.reset(token)
    return result, observer.numbers if observer.admits(result) and observer.is_elementwise else None


def _piece(function: Callable[[Tensor], TensorLike], x: Tensor, mask: Tensor, old: Tensor) -> Tensor:
    """The vector `old`, with the function of `x[mask]` under the mask."""
    if type(mask._data) is not np.ndarray:
        # One that is selected stands in for the others, which may lie outside the function's domain.
        filled = ew.where(mask, x, ew.stop_gradient(x)[mask.argmax()])
        # A trial at another length shows whether the function uses the number of elements.
        trial = _observed(function, broadcast_to(filled[:1], (1 + (len(x) == 1),)).copy())[1]
        result, numbers = _observed(function, filled)
        if numbers is not None and numbers == trial:
            return ew.where(mask, cast(result, old.dtype), old)
    places = np.flatnonzero(peek(mask, "piecewise with a function that is not elementwise"))
    return with_item(old, places, function(x[places])) if places.size else old


def piecewise(
    x: TensorLike,
    condlist: TensorLike,
    funclist: Sequence[Function | TensorLike],
    *args: object,
    **kw: object,
) -> Tensor:
    """Each function or number where its condition holds, the last one winning. One more serves elsewhere.

    Limit: with traced or batched conditions, each function must be elementwise. It is then called twice, on
    vectors of other lengths than NumPy's.
    """
    x = operand(x)
    is_list = isinstance(condlist, list | tuple) or np.ndim(condlist)
    is_single = not is_list or (x.ndim and not operand(condlist[0]).ndim)
    masks = [cast(mask, np.dtype(bool)) for mask in ([condlist] if is_single else condlist)]
    if any(mask.shape != x.shape and (x.ndim or mask.size != 1) for mask in masks):
        raise ArgumentError(f"each condition must have the shape of x, {x.shape}")
    masks = [mask.ravel() for mask in masks]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(0))
    elif len(funclist) != len(masks):
        raise ArgumentError(
            f"{len(masks)} conditions need as many functions or one more, not {len(funclist)}"
        )
    result = zeros(x.size, x.dtype)
    for mask, piece in zip(masks, funclist, strict=True) if x.size else ():
        if callable(piece):
            result = _piece(lambda v, piece=piece: piece(v, *args, **kw), x.ravel(), mask, result)  # type: ignore[misc]
        else:
            result = with_item(result, mask, piece)
    return result.reshape(x.shape).copy()
