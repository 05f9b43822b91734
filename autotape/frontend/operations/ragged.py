"""NumPy's functions and methods on slices whose length is traced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape.control.staging import Tensors, trace
from autotape.core.convert import cast, operand, snapshot
from autotape.core.tensor import Spec, Tensor, WeakTensor
from autotape.core.views import conformed
from autotape.frontend.operations.spans import Formula, Memo, Position, Size, Span, repeated
from autotape.frontend.operations.stand_ins import ELEMENTWISE, REDUCTIONS, neutral_for
from autotape.frontend.state.kinds import expect
from autotape.frontend.state.session import current
from autotape.graph.tracer import Tracer
from autotape.ops.numpy.creation import full
from autotape.ops.numpy.elementwise import root_with_flat_zero, stop_gradient, where
from autotape.ops.numpy.indexing import with_item

_COMBINERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_COMBINERS |= {"any": np.logical_or, "all": np.logical_and}
_METHODS = ("astype", "copy", "clip", "round", "conj", "conjugate")
_FILLS = {np.zeros_like: 0, np.empty_like: 0, np.ones_like: 1}


class Ragged(Span):
    __array__ = __len__ = __iter__ = __bool__ = __float__ = __repr__ = Span.refuse

    def __getattr__(self, name: str) -> Any:
        if name in (*REDUCTIONS.values(), "argmax", "argmin"):
            return functools.partial(self.reduced, name)
        if name in _METHODS:
            return functools.partial(self.converted, getattr(Tensor, name))
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def T(self) -> Ragged:
        return self.viewed(range(self.ndim)[::-1])

    def dot(self, other: Any) -> Any:
        return _product(self, other)

    def update(self, function: Callable[[Tensor, Tensor], Tensor], value: Any) -> None:
        """As by `+=`."""
        sample = _sample(function, self, value)
        conformed(
            full(sample.shape, 0, self.dtype), full(sample.shape, 0, sample.dtype)
        )  # NumPy's casting rule
        self.write(value, function)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and not options:
            return _product(*inputs)
        if method != "__call__" or options or ufunc.nout > 1 or ufunc.signature:
            self.refuse()
        return mapped(ufunc, *inputs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        is_first = bool(args) and args[0] is self
        if is_first and (function in REDUCTIONS or function in (np.argmax, np.argmin)):
            return self.reduced(REDUCTIONS.get(function, function.__name__), *args[1:], **kwargs)
        if (
            is_first
            and function in (np.shape, np.ndim, np.size, np.transpose)
            and len(args) + len(kwargs) == 1
        ):
            return getattr(self, "T" if function is np.transpose else function.__name__)
        if function is np.linalg.norm and len(args) == 1 and kwargs.keys() <= {"axis"}:
            squares = (abs(self.widened()) ** 2).sum(**kwargs)
            return self.narrowed(_each(root_with_flat_zero, squares))
        if function is np.flip and is_first and self.ndim == 1:
            return self.sliced([slice(None, None, -1)])
        if function in _FILLS and len(args) + len(kwargs) == 1:
            return mapped(lambda x: full(x.shape, _FILLS[function], x.dtype), self)
        if len(args) == 2 and not kwargs:
            is_flat = np.ndim(args[0]) == np.ndim(args[1]) == 1
            if function is np.dot or (function is np.inner and is_flat):
                return _product(*args)
            if function is np.vdot and is_flat:
                first = args[0]
                return _product(mapped(np.conj, first) if type(first) is Ragged else np.conj(first), args[1])
            if function is np.outer and is_flat:
                return _as_ragged(args[0]).viewed([0, None]) * args[1]
        if function not in ELEMENTWISE or (function is np.where and len(args) == 1):
            self.refuse()
        return (
            self.converted(function, *args[1:], **kwargs) if is_first else mapped(function, *args, **kwargs)
        )

    def reduced(self, name: str, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Any:
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        count = math.prod([self.shape[i] for i in axes])
        if name in ("max", "min", "argmax", "argmin"):
            expect(count > 0, f"takes the {name} of an empty slice")
        if name in ("argmax", "argmin"):
            return self._position_of(name) if self.ndim == 1 and not keepdims else self.refuse()
        if name == "mean":
            found = self.narrowed(self.widened().reduced("sum", axes, keepdims=True) / count)
        elif name in ("var", "std"):
            x = self.widened()
            squares = abs(x - x.reduced("mean", axes, keepdims=True)) ** 2
            found = squares.sum(axes, keepdims=True) / where(count > ddof, count - ddof, 0).astype(
                squares.dtype
            )
            found = self.narrowed(found if name == "var" else _each(root_with_flat_zero, found))
        elif name in ("max", "min") and self.dtype.kind == "f":
            # Ties share the gradient equally, as they do in an array.
            best = mapped(stop_gradient, self)._folded(name, axes)
            ties = self == best
            slopes = mapped(lambda x, tie: where(tie & np.isfinite(x), x - stop_gradient(x), 0), self, ties)
            found = best + slopes._folded("sum", axes) / np.maximum(ties._folded("sum", axes), 1).astype(
                self.dtype
            )
        else:
            found = self._folded(name, axes)
        if keepdims:
            return found
        kept = [i for i in range(self.ndim) if i not in axes]
        return (
            found.viewed(kept) if isinstance(found, Span) else found.reshape([found.shape[i] for i in kept])
        )

    def widened(self) -> Ragged:
        """In a dtype in which squares and sums do not overflow soon."""
        return self.astype(np.result_type(self.dtype, np.float32) if self.dtype.kind in "fc" else float)

    def narrowed(self, result: Any) -> Any:
        return result.astype(self.dtype) if self.dtype == np.float16 else result

    def converted(self, function: Callable[..., object], *args: Any, **options: Any) -> Any:
        """An elementwise function of itself alone, for which NumPy may give a view and not a copy."""
        is_part = function in (np.real, np.imag)
        if self.dtype.kind == "c" and is_part and self.is_view:
            self.refuse()
        if self.dtype.kind != "c" and function in (np.real, Tensor.conj, Tensor.conjugate):
            return self
        may_share = options.pop("copy", function is not np.asarray) is not True
        found = mapped(function, self, *args, **options)  # type: ignore[arg-type]
        if may_share and found.dtype == self.dtype:
            return self.refuse() if function is np.nan_to_num else self
        return found

    def _folded(self, name: str, axes: Sequence[int]) -> Any:
        """With the axes kept."""
        formula, roots = self.formula()
        whole = tuple([i for i in axes if type(self.sizes[i]) is int])
        dtype = getattr(np, name)(np.ones(1, self.dtype)).dtype
        wide = np.result_type(dtype, float) if name == "sum" and dtype.kind in "fc" else dtype
        shape = [1 if i in axes else size for i, size in enumerate(self.whole_sizes)]

        def folded(outer: Position, _: Memo) -> Tensor:
            def step(inner: Position, state: Tensors) -> Tensors:
                term = formula([a if b is None else b for a, b in zip(outer, inner, strict=True)], {})
                term = getattr(term, name)(whole, keepdims=True) if whole else term
                return [operand(_COMBINERS[name](state[0], cast(term, wide)))]

            sizes = [size if i in axes else 1 for i, size in enumerate(self.sizes)]
            return cast(repeated(sizes, step, [full(shape, neutral_for(name, wide), wide)])[0], dtype)

        sizes, bounds = (
            tuple([1 if i in axes else x for i, x in enumerate(some)]) for some in (self.sizes, self.bounds)
        )
        result = Ragged(sizes, bounds, dtype, folded, roots).as_tensor()  # type: ignore[arg-type]
        if isinstance(result, Span):
            result.storage()  # so that no later loop runs this one again in each step
        return result

    def _position_of(self, name: str) -> Tensor:
        formula, _ = self.formula()

        def step(position: Position, state: Tensors) -> Tensors:
            (best, place), x = state, stop_gradient(formula(position, {})).reshape(())
            wins = (position[0] == 0) | (
                (best == best) & ((x != x) | (x > best if name == "argmax" else x < best))
            )
            return [where(wins, x, best), where(wins, position[0], place)]

        return repeated(self.sizes, step, [full((), 0, self.dtype), full((), 0, np.int64)])[1]


def mapped(function: Callable[..., Tensor], *operands: Any, **options: Any) -> Any:
    """An elementwise function of operands that broadcast."""
    operands = tuple([_as_operand(x) for x in operands])
    spans = [x for x in operands if isinstance(x, Span)]
    if any(isinstance(x, Span | Tensor | np.ndarray) for x in options.values()):
        spans[0].refuse()
    rank = max(x.ndim for x in spans)
    sizes: list[Size] = [1] * rank
    bounds = [1] * rank
    for span in spans:
        for axis, (size, bound) in enumerate(zip(span.sizes, span.bounds, strict=True), rank - span.ndim):
            if type(known := sizes[axis]) is int and (known == 1 or type(size) is not int):
                sizes[axis], bounds[axis] = size, bound
    parts: list[tuple[Formula, frozenset[int]]] = [
        x.aligned(sizes) if isinstance(x, Span) else (lambda *_, x=x: x, frozenset()) for x in operands
    ]

    def formula(position: Position, memo: Memo) -> Tensor:
        return function(*[part(position, memo) for part, _ in parts], **options)

    roots = frozenset[int]().union(*[roots for _, roots in parts])
    dtype = _sample(functools.partial(function, **options), *operands).dtype
    return Ragged(sizes, tuple(bounds), dtype, formula, roots).as_tensor()


def _each(function: Callable[[Tensor], Tensor], x: Any) -> Any:
    return mapped(function, x) if isinstance(x, Span) else function(x)


def gathered(x: Tensor, parts: Sequence[Any]) -> Any:
    """`x[parts]`, where the parts are integers and one-dimensional spans of integers."""
    _index_span(x, parts)
    source = snapshot(x)
    found = mapped(lambda *indices: source[indices], *parts)
    formula, roots = found.formula()
    return Ragged(found.sizes, found.bounds, x.dtype, formula, roots | {id(current().root_of(x))})


def scatter(x: Tensor, parts: Sequence[Any], value: Any, adds: bool = False) -> None:
    """`x[parts] = value`, or `np.add.at`."""
    span = _index_span(x, parts)
    indices = [part.aligned(span.sizes)[0] if isinstance(part, Span) else None for part in parts]

    def put(tensor: Tensor, position: Position, new: Tensor) -> Tensor:
        pairs = zip(indices, parts, strict=True)
        index = tuple([formula(position, {}).reshape(()) if formula else part for formula, part in pairs])
        new = new.reshape(())
        return with_item(tensor, index, tensor[index] + new if adds else new)

    span.write_each(x, value, put)


def _index_span(x: Tensor, parts: Sequence[Any]) -> Span:
    span = next(part for part in parts if isinstance(part, Span))
    if len(parts) != x.ndim:
        span.refuse()
    for part in parts:
        is_integer = isinstance(part, int) or getattr(part, "dtype", np.dtype(bool)).kind in "iu"
        if not is_integer or np.ndim(part) != isinstance(part, Span):
            span.refuse()
    return span


def _as_operand(value: Any) -> Any:
    if isinstance(value, Span) or not isinstance(value, Tensor | np.ndarray | list):
        return value
    if np.ndim(value):
        return _as_ragged(value)
    return value if type(value) is WeakTensor else snapshot(value)


def _as_ragged(value: Any) -> Span:
    return value if isinstance(value, Span) else Ragged.of(operand(value))


def _sample(function: Callable[..., Tensor], *operands: Any) -> Spec:
    """What the function gives for one element of each. It is traced apart, and never runs."""
    arrays = [x for x in operands if isinstance(x, Span) or (isinstance(x, Tensor | np.ndarray) and x.ndim)]

    def call(*elements: Tensor) -> Tensors:
        given = dict(zip(map(id, arrays), elements, strict=True))
        return [function(*[given.get(id(x), x) for x in operands])]

    (result,) = trace(call, [Spec((1,), x.dtype) for x in arrays], Tracer("a slice")).outputs
    return Spec(result.shape, result.dtype)


def _product(a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b) or max(np.ndim(a), np.ndim(b)) > 2:
        (a if isinstance(a, Span) else b).refuse()
    first, second = _as_ragged(a), _as_ragged(b)
    expect(first.sizes[-1] == second.sizes[0], "multiplies arrays whose lengths differ")
    terms = (first if second.ndim == 1 else first.viewed([*range(first.ndim), None])) * second
    total = terms.any if terms.dtype.kind == "b" else terms.sum
    return total(first.ndim - 1).astype(terms.dtype) if terms.dtype.kind in "iu" else total(first.ndim - 1)
