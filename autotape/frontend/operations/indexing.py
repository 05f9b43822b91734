"""Indexing of arrays and tensors by traced positions, windows and masks. Views stay views, as in NumPy."""

import itertools
import operator
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, peek
from autotape.core.dispatch import run
from autotape.core.tensor import Array, Tensor, wrap
from autotape.errors import OutOfRangeError
from autotape.frontend.operations.containers import items_of
from autotape.frontend.operations.lending import lend
from autotape.frontend.operations.masks import Masked
from autotape.frontend.operations.methods import special
from autotape.frontend.operations.numbers import require_fit
from autotape.frontend.operations.ragged import Ragged, gathered, scatter
from autotape.frontend.state.buffers import for_ops, for_writing, note_cut, outside_root, resolved
from autotape.frontend.state.kinds import Misfit, expect, is_live, is_numeric_array, is_traced, load
from autotape.frontend.state.offsets import combined, offset_of
from autotape.frontend.state.provenance import ancestors
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import as_part, needs_values
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.indexing import picked
from autotape.ops.numpy.shapes import moveaxis
from autotape.ops.numpy.windows import SLICE_POSITIONS
from autotape.sizes.symbolic import Size, has_sizes

_LARGE = (
    2**12
)  # beyond so many elements, it costs less to index an outside array on each call than to compare it


def _parts(session: Session, index: Any) -> tuple[Any, ...]:
    """An outside mask stays a constant if it can, since a traced one gives no shape."""

    def part(item: Any) -> Any:
        if type(item) is np.ndarray and item.dtype.kind != "b":
            return resolved(session, item)
        if method := special(session, item, "__index__"):
            item = method()
        item = lend(session, item)[0]
        if type(item) is list and _is_traced(item):
            return asarray(item)
        return peek(item, "") if isinstance(item, Tensor) and not is_traced(item) else item

    return tuple(map(part, items_of(session, index) if type(index) is tuple else (index,)))


def _is_traced(item: Any) -> bool:
    if type(item) is slice:
        return any(map(is_traced, (item.start, item.stop, item.step)))
    return (
        is_traced(item)
        or type(item) is Ragged
        or (isinstance(item, list | tuple) and any(map(_is_traced, item)))
    )


def _is_mask(item: Any) -> bool:
    return is_traced(item) and item.dtype.kind == "b" and item.ndim > 0


def _is_basic(item: Any) -> bool:
    if isinstance(item, Tensor | Ragged):
        return not item.ndim and item.dtype.kind in "iu"
    return (
        item is None
        or item is ...
        or type(item) in (slice, Size)
        or (np.ndim(item) == 0 and np.result_type(item).kind in "iu")
    )


def get_elements(session: Session, array: Any, index: Any) -> Any:
    parts, array = _parts(session, index), resolved(session, array)
    if type(array) is Ragged:
        found = _span(array, parts)
        if (
            found.ndim and not any(map(is_traced, found.sizes)) and found.is_view
        ):  # it must go on being a view
            return found
        return found.as_tensor() if type(found) is Ragged else found
    if type(array) is np.ndarray:
        if not is_numeric_array(array):
            is_outside_array = outside_root(session, array) is not None
            return as_part(session, array[index]) if is_outside_array else session.fresh(array[index])
        if not any(map(_is_traced, parts)) and not has_sizes(parts):
            if all(map(_is_basic, parts)):
                result = array[parts]
                if outside_root(session, array) is None or note_cut(session, result, array):
                    return result
            is_large = array.size > _LARGE and not any(
                np.asarray(x).dtype.kind == "b" for x in parts if np.ndim(x)
            )
            array, parts = lend(
                session, (array, parts), takes_tensors=is_large and outside_root(session, array) is not None
            )[0]
            return session.fresh(_as_tensor_for(array, parts)[parts])
        array = _for_traced_index(session, array, parts)
    load(session.root_of(array)._data)
    parts = tuple(
        [
            for_ops(session, item) if type(item) is np.ndarray and item.dtype.kind != "b" else item
            for item in parts
        ]
    )
    if not any(map(_is_traced, parts)):
        return array[parts]
    if Ragged in map(type, parts):
        return gathered(array, parts)
    if _varies(session, parts):
        return _span(Ragged.of(array), parts)
    if _is_mask(parts[0]) and all(map(_is_basic, parts[1:])):
        return Masked.of(_view(session, array, (slice(None),) * parts[0].ndim + parts[1:]), operand(parts[0]))
    return _view(session, array, parts) if all(map(_is_basic, parts)) else array[parts]


def _as_tensor_for(array: Any, parts: tuple[Any, ...]) -> Any:
    return operand(array) if any(isinstance(item, Tensor) for item in parts) else array


def _for_traced_index(session: Session, array: Array, parts: tuple[Any, ...]) -> Tensor:
    is_view = Ragged not in map(type, parts) and (
        all(map(_is_basic, parts))
        and sum(
            type(x) is Size or np.ndim(x) == 0
            for x in parts
            if type(x) is not slice and x is not None and x is not ...
        )
        < array.ndim
    )
    if outside_root(session, array) is not None:
        tensor = for_ops(session, array)
    else:
        tensor = for_writing(session, array, True) if is_view else operand(array)
    if type(tensor) is np.ndarray:
        tensor = wrap(tensor.copy())
        session.frozen[id(tensor)] = tensor
    return tensor


def _view(session: Session, x: Tensor, parts: tuple[Any, ...]) -> Tensor:
    """For an index of integers, slices and new axes, some of which are traced."""
    if not any(map(_is_traced, parts)):
        return x[parts]
    if len(parts) == x.ndim and all(
        item is not None and item is not ... and type(item) is not slice for item in parts
    ):
        return x[parts]
    skipped = x.ndim - sum(item is not None and item is not ... for item in parts)
    static = x[tuple([slice(None) if _is_traced(item) else item for item in parts])]
    axes, positions, places, axis = list[int](), [], list[int](), 0
    for item in parts:
        if _is_traced(item):
            places += [axis - len(axes) + len(places)] * (type(item) is slice)
            axes.append(axis)
            positions.append(
                _window(session, item, static.shape[axis]) if type(item) is slice else operand(item)
            )
        axis += skipped if item is ... else _is_traced(item) or item is None or type(item) is slice
    rest = itertools.count(len(places) - 1, -1)
    grids = [x.reshape(-1, *[1] * next(rest)) if x.ndim else x for x in positions]
    result = picked(
        static if axes == list(range(len(axes))) else moveaxis(static, axes, range(len(axes))), *grids
    )
    return result if places == list(range(len(places))) else moveaxis(result, range(len(places)), places)


def _span(array: Ragged, parts: tuple[Any, ...]) -> Any:
    return array.sliced(parts) if all(map(_is_basic, parts)) else array.refuse()


def _fixed_length(session: Session, item: slice) -> int | None:
    """Of a slice that moves and keeps its length, if it does not run over the end."""
    start, stop = offset_of(session, item.start), offset_of(session, item.stop)
    span = combined(stop, start, -1) if start and stop else None
    if span is None or span.terms or span.constant <= 0 or operator.index(item.step or 1) < 0:
        return None
    return span.constant if session.reads is None or session.reads.memory.windows_fit else None


def _varies(session: Session, parts: tuple[Any, ...]) -> bool:
    """Whether the length of a slice is traced.

    Where arguments settle it, a trace that knows them is better.
    """
    slices = [x for x in parts if type(x) is slice and _is_traced(x) and _fixed_length(session, x) is None]
    bounds = [x for item in slices for x in (item.start, item.stop, item.step) if is_traced(x)]
    if not bounds:
        return False
    origins, paths = (
        [x for bound in bounds for x in ancestors(operand(bound)._data)],
        session.reads and session.reads.paths,
    )
    if not all(map(_is_basic, parts)) or (
        paths and all(x in paths and not x.shape and x.dtype.kind in "iu" for x in origins)
    ):
        raise needs_values(bounds[0], "A slice whose length varies")
    session.reruns = True
    return True


def _window(session: Session, item: slice, size: int) -> Tensor:
    """The positions of a slice that moves, and keeps its length."""
    length, step = _fixed_length(session, item), operator.index(item.step or 1)
    if length is None:
        raise needs_values(
            next(x for x in (item.stop, item.start) if is_traced(x)), "A slice whose length varies"
        )
    if session.reads:
        session.reads.memory.has_windows = True
    first = operand(item.start)
    expect(
        (first >= 0) & (first + length <= size),
        "takes a slice that runs over the end of its array",
        Misfit,
    )
    session.reruns = True
    count = len(range(0, length, step))
    return run(SLICE_POSITIONS, (first,), {"count": count, "step": step, "size": max(size, length)})


def set_elements(session: Session, array: Any, index: Any, value: Any) -> None:
    parts, array = _parts(session, index), resolved(session, array)
    is_outside_array = type(array) is np.ndarray and outside_root(session, array) is not None
    (parts, value), loan = lend(session, (parts, value), takes_tensors=False, stacks=True)
    if type(array) is Ragged:
        if array.storage().is_copy:
            array.refuse()
        return _span(array, parts).write(value)
    if type(array) is np.ndarray:
        array = for_writing(
            session,
            array,
            is_outside_array or bool(loan.stand_ins or loan.sizes) or any(map(is_live, loan.tensors)),
        )
        if type(array) is np.ndarray:
            array[parts] = value
            return
    session.refuse_foreign_write(array)
    require_fit(session, value, array.dtype)
    masks = [position for position, item in enumerate(parts) if _is_mask(item)]
    if Ragged in map(type, parts):
        scatter(array, parts, value)
    elif _varies(session, parts):
        _span(Ragged.of(array), parts).write(value)
    elif len(masks) == 1 and all(map(_is_basic, parts[: masks[0]] + parts[masks[0] + 1 :])):
        _set_masked(session, array, parts, masks[0], value)
    elif any(type(item) is slice and _is_traced(item) for item in parts) and all(map(_is_basic, parts)):
        _view(session, array, parts)[...] = value
    else:
        array[parts] = value


def _set_masked(session: Session, array: Tensor, parts: tuple[Any, ...], position: int, value: Any) -> None:
    mask, before, after = operand(parts[position]), parts[:position], parts[position + 1 :]
    index = (*before, *[slice(None)] * mask.ndim, *after)
    target = _view(session, array, index)
    if before and (np.ndim(value) or any(type(item) is not slice and item is not ... for item in before)):
        raise needs_values(mask, "Assigning under a mask on a later axis")
    first = (
        target.ndim - mask.ndim - sum(x is None or type(x) is slice for x in after)
        if ... in before
        else len(before)
    )
    if mask.shape != target.shape[first : first + mask.ndim]:
        raise OutOfRangeError(f"a boolean index of shape {mask.shape} did not match shape {target.shape}")
    if not before:
        value = Masked.of(target, mask).rows_for(value)
        value = (
            value.reshape(*mask.shape, *value.shape[1:])
            if np.ndim(value) > target.ndim - mask.ndim and len(value) == mask.size
            else value
        )
    chosen = where(
        mask.reshape(mask.shape + (1,) * (target.ndim - first - mask.ndim)), cast(value, target.dtype), target
    )
    set_elements(session, array, index, chosen)
