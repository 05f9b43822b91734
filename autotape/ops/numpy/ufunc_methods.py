"""The methods of the binary ufuncs, as `np.add.reduce(tensor)` and as `at.add.reduce`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, operand, peek, promote
from autotape.core.tensor import Axis, Tensor, TensorLike, wrap
from autotape.core.views import overwrite
from autotape.ops.declare import FUNCTIONS, deliver
from autotape.ops.numpy import elementary, logic, reductions  # noqa: F401 (the first declares ufuncs)
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import widened
from autotape.ops.numpy.cumulative import cumprod, cumsum
from autotape.ops.numpy.folding import extremes_at, folded_at
from autotape.ops.numpy.indexing import scatter_add
from autotape.ops.numpy.nan_functions import nanmax, nanmin
from autotape.ops.numpy.shapes import broadcast_to, concatenate, moveaxis, stack
from autotape.ops.numpy.statistics import merged_in_front
from autotape.ops.numpy.writing import into_array
from autotape.sizes.shapes import reduced_shape

_EXTREMA = {"maximum": reductions.max, "minimum": reductions.min, "fmax": nanmax, "fmin": nanmin}
_TOTALS = {"add": reductions.sum, "multiply": reductions.prod}
_RUNNING = {"add": cumsum, "multiply": cumprod}


class _Methods:
    """The methods of one ufunc. Each runs NumPy's on a sample, to check the arguments and find the dtype."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.ufunc, self.name = ufunc, ufunc.__name__
        self.function: Callable[..., Tensor] = FUNCTIONS[self.name]
        # Every ufunc with an identity is associative, so its steps can be regrouped.
        self.is_associative = ufunc.identity is not None or self.name in _EXTREMA

    def reduce(
        self,
        array: TensorLike,
        axis: Axis = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: TensorLike = None,
        where: TensorLike = True,
    ) -> Tensor:
        """The elements along some axes, combined into one.

        Limit: a ufunc that is not associative, such as `subtract`, takes one op per element.
        """
        x = operand(array)
        options: dict[str, Any] = {} if initial is None else {"initial": 1}
        mask = True if where is True else _sample(operand(where))
        dtype = self.ufunc.reduce(_sample(x), axis, dtype, where=mask, **options).dtype
        x, axes = cast(x, dtype), reductions.axes_of(x, axis)
        if self.name in _TOTALS:
            return _TOTALS[self.name](x, axes, dtype, out, keepdims, initial, where)
        if self.name in _EXTREMA:
            return _EXTREMA[self.name](x, axes, out, keepdims, initial, where)
        if self.is_associative:
            identity = self.ufunc.reduce(np.zeros(0, dtype), dtype=dtype)
            kept = x if where is True else ew.where(broadcast_to(where, x.shape), x, identity)
            result = self._by_halves(merged_in_front(kept, axes), identity if initial is None else initial)
        else:
            masks = None if where is True else merged_in_front(broadcast_to(where, x.shape), axes)
            result = self._in_turn(merged_in_front(x, axes), initial, masks)[-1]
        return deliver(result.reshape(reduced_shape(x.shape, axes, keepdims)).copy(), out)

    def _by_halves(self, rows: Tensor, initial: TensorLike) -> Tensor:
        rows = concatenate([broadcast_to(cast(initial, rows.dtype), (1, *rows.shape[1:])), rows])
        while half := len(rows) // 2:
            rows = concatenate([self.function(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
        return rows[0]

    def _in_turn(self, rows: Tensor, initial: TensorLike = None, masks: Tensor | None = None) -> list[Tensor]:
        results = [rows[0] if initial is None else broadcast_to(cast(initial, rows.dtype), rows.shape[1:])]
        for i in range(1 if initial is None else 0, len(rows)):
            step = self.function(results[-1], rows[i])
            results.append(step if masks is None else ew.where(masks[i], step, results[-1]))
        return results

    def accumulate(self, array: TensorLike, axis: int = 0, dtype: Any = None, out: Any = None) -> Tensor:
        """The running result along an axis.

        Limit: a ufunc that is not associative, such as `subtract`, takes one op per element.
        """
        x = operand(array)
        dtype = self.ufunc.accumulate(_sample(x), axis, dtype).dtype
        if self.name in _RUNNING:
            return _RUNNING[self.name](x, axis, dtype, out)
        rows = moveaxis(cast(x, dtype), axis or 0, 0)
        if len(rows) > 1:
            rows = self._by_doubling(rows) if self.is_associative else stack(self._in_turn(rows))
        return deliver(moveaxis(rows, 0, axis or 0).copy(), out)

    def _by_doubling(self, rows: Tensor) -> Tensor:
        """Each pass doubles the window that every result covers."""
        shares_ties = self.name in _EXTREMA and rows.dtype.kind == "f"
        winners, width = broadcast_to(np.float64(1), rows.shape), 1
        while width < len(rows):
            early, late = rows[:-width], rows[width:]
            joined = self.function(early, late)
            if shares_ties:
                # Two windows with one extremum split its gradient by how many elements attain it in each.
                ours = ew.where(late == joined, winners[width:], 0)
                total = ew.maximum(ew.where(early == joined, winners[:-width], 0) + ours, 1)
                tied = (early == late) & logic.isfinite(late)
                gap = ew.where(tied, late, 0) - ew.where(tied, early, 0)
                joined = ew.where(tied, early + gap * cast(ours / total, rows.dtype), joined)
                winners = concatenate([winners[:width], total])
            rows, width = concatenate([rows[:width], joined]), 2 * width
        return rows

    def outer(self, a: TensorLike, b: TensorLike, /, **options: Any) -> Tensor:
        """The ufunc of every element of `a` with every element of `b`."""
        a, b = operand(a), operand(b)
        return self.function(a.reshape(a.shape + (1,) * b.ndim), b, **options)

    def at(self, a: Any, indices: Any, b: TensorLike, /) -> None:
        """Like `a[indices] = ufunc(a[indices], b)`, except that an index that repeats counts each time."""
        if not isinstance(a, Tensor):
            return into_array(self.ufunc.at, a, indices, b)
        old, b = promote((a, b))
        return overwrite(a, self._combined(old, b, indices))

    def _combined(self, old: Tensor, b: Tensor, indices: Any) -> Tensor:
        places = wrap(np.arange(old.size).reshape(old.shape))[indices]
        amounts = broadcast_to(widened(cast(b, np.result_type(old.dtype, b.dtype))), places.shape)
        if self.name in ("add", "subtract"):
            return self.function(old, scatter_add(amounts, places, shape=(old.size,)).reshape(old.shape))
        if not places.size:
            return old.copy()
        dtype = np.result_type(old.dtype, self.ufunc.resolve_dtypes((old.dtype, amounts.dtype, None))[-1])
        flat = cast(old, dtype).ravel(), cast(amounts, dtype).ravel(), places.ravel()
        if self.name in ("maximum", "minimum"):
            result = extremes_at(*flat, largest=self.name == "maximum")
        else:
            result = folded_at(*flat, ew.multiply if self.name == "divide" else self.function, self.function)
        return result.reshape(old.shape).copy()

    def reduceat(
        self, array: TensorLike, indices: TensorLike, axis: int = 0, dtype: Any = None, out: Any = None
    ) -> Tensor:
        """The reductions from each index up to the next, or the one element there if the next is no larger.

        Limit: `indices` cannot be traced or batched.
        """
        x, starts = operand(array), peek(indices, "Reducing between its elements")
        axis = normalize_axis_index(axis, x.ndim)
        starts = starts if starts.size else starts.astype(np.intp)
        lengths = np.add.reduceat(np.ones(x.shape[axis], np.intp), starts)
        segments = np.repeat(np.arange(len(starts)), lengths)
        places = np.arange(len(segments)) + (starts - lengths.cumsum() + lengths)[segments]
        dtype = self.ufunc.reduce(np.ones(1, x.dtype), 0, dtype).dtype
        rows = moveaxis(cast(x, dtype), axis, 0)
        if self.name == "add":
            totals = scatter_add(rows[places], segments, shape=(len(starts), *rows.shape[1:]))
        else:
            later = places != starts[segments]
            totals = cast(self._combined(rows[starts], rows[places[later]], segments[later]), dtype)
        return deliver(moveaxis(totals, 0, axis).copy(), out)


def _sample(x: Tensor) -> Any:
    return np.ones([min(size, 1) for size in x.shape], x.dtype)


def _attach_methods() -> None:
    for name, function in list(FUNCTIONS.items()):
        ufunc = vars(np).get(name)
        if isinstance(ufunc, np.ufunc) and ufunc.__name__ == name and ufunc.nin == 2 and not ufunc.signature:
            methods = _Methods(ufunc)
            folds = ("reduce", "accumulate") if ufunc.nout == 1 else ()
            regroups = methods.is_associative or name in ("subtract", "divide")
            for method in ("outer", *folds, *(("at", "reduceat") if regroups else ())):
                FUNCTIONS[f"{name}.{method}"] = getattr(methods, method)
                setattr(function, method, getattr(methods, method))


_attach_methods()
