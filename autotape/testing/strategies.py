"""Hypothesis strategies for the arguments of ops."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.typing import DTypeLike

from autotape.api.registry import find_op
from autotape.core.tensor import Shape, Tensor, wrap
from autotape.errors import ArgumentError
from autotape.testing.domains import Domain, elements, per_input


def shapes(
    *, min_dims: int = 0, max_dims: int = 3, min_side: int = 0, max_side: int = 4
) -> st.SearchStrategy[Shape]:
    """Small shapes. By default they include 0-d and empty ones."""
    # Empty shapes test little, so they come last: drawn seldom, and never shrunk to.
    sides = sorted(range(min_side, max_side + 1), key=lambda side: side == 0)
    side = st.sampled_from([s for s in sides for _ in range(3 if s else 1)])
    return st.lists(side, min_size=min_dims, max_size=max(min_dims, max_dims)).map(tuple)


def broadcastable_shapes(
    count: int, *, max_dims: int = 3, min_side: int = 0, max_side: int = 4
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """Tuples of `count` shapes that broadcast together."""

    def narrowed(shape: Shape) -> st.SearchStrategy[Shape]:
        sides = st.tuples(*[st.sampled_from([side, 1]) for side in shape])
        return st.builds(lambda kept, dropped: kept[dropped:], sides, st.integers(0, len(shape)))

    common = shapes(max_dims=max_dims, min_side=min_side, max_side=max_side)
    return common.flatmap(lambda shape: st.tuples(*[narrowed(shape)] * count))


def axes(ndim: int) -> st.SearchStrategy[int | tuple[int, ...] | None]:
    """Whatever a reduction over `ndim` dimensions takes as `axis`: None, an integer or a tuple."""
    single = st.integers(-ndim, ndim - 1) if ndim else st.nothing()
    return st.one_of(st.none(), single, hnp.valid_tuple_axes(ndim))


def indices(shape: Shape) -> st.SearchStrategy[Any]:
    """Index expressions for this shape: slices, integers, None, ellipses, masks and arrays with repeats."""
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    if not shape or 0 in shape:
        return basic
    masks = st.integers(1, len(shape)).flatmap(lambda rank: hnp.arrays(bool, shape[:rank]))

    def mixed(picked: Shape) -> st.SearchStrategy[Any]:
        positions = [st.integers(-size, size - 1) for size in shape]
        arrays = [hnp.arrays(np.intp, picked, elements=position) for position in positions]
        return st.tuples(*map(st.one_of, arrays, map(st.slices, shape), positions))

    return st.one_of(basic, masks, shapes(min_dims=1, max_dims=2, max_side=3).flatmap(mixed))


def tensors(
    shape: int | Shape | st.SearchStrategy[Shape] | None = None,
    dtype: DTypeLike | None = None,
    *,
    domain: Domain | str = None,
) -> st.SearchStrategy[Tensor]:
    """Tensors of moderate, finite values, by default float64 and of any small shape.

    `domain` is an open interval `(low, high)`, a `range` of integers, or the name of an op, for the
    domain of its first input.
    """
    within = per_input(find_op(domain).domain, 1)[0] if isinstance(domain, str) else domain
    kind = np.dtype((np.int64 if isinstance(within, range) else float) if dtype is None else dtype)
    if kind.kind in "iub" and not isinstance(within, range):
        if within is not None:
            raise ArgumentError(f"the domain of {kind} values is a range, but this is {within!r}")
        within = {"i": range(-9, 10), "u": range(10), "b": range(2)}[kind.kind]
    values = elements(within)
    if kind.kind == "c":
        values = st.builds(complex, values, elements(None))

    def filled(sizes: Shape) -> st.SearchStrategy[Tensor]:
        count = math.prod(sizes)
        # Hypothesis limits how much one example may draw, so large tensors repeat a prime number of values.
        lists = st.lists(values, min_size=min(count, 97), max_size=min(count, 97))
        return lists.map(lambda drawn: wrap(np.resize(np.array(drawn, kind), sizes)))

    if shape is None or isinstance(shape, st.SearchStrategy):
        return (shapes() if shape is None else shape).flatmap(filled)
    return filled((shape,) if isinstance(shape, int) else tuple(shape))


@st.composite
def matrices(
    draw: st.DrawFn, rows: int | None = None, columns: int | None = None, *, positive_definite: bool = False
) -> Tensor:
    """Matrices whose singular values are distinct and lie between 1 and 4. By default they are square."""
    rows = draw(st.integers(1, 4)) if rows is None else rows
    columns = rows if columns is None else columns
    if positive_definite and rows != columns:
        raise ArgumentError(f"a positive definite matrix is square, but this would be {rows} by {columns}")
    rank = min(rows, columns)
    left, right = (np.linalg.qr(draw(tensors((size, rank))).numpy()).Q for size in (rows, columns))
    singular = 1 + (np.arange(rank) + draw(tensors(rank, domain=(0, 0.5))).numpy()) * (3 / max(rank, 1))
    matrix = (left * singular) @ (left if positive_definite else right).T
    return wrap((matrix + matrix.T) / 2 if positive_definite else matrix)
