"""In-place writes, and the views that must see them.

No array that anything else holds is ever written into: the Tensor object takes a new array and a new ID. A
view remembers how it was cut from its root. When the root has changed, the view is cut again; when the view
is written, the new values are put into the root.
"""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotape.core.dispatch import active, run
from autotape.core.interpreter import GuardLink, VariableLink
from autotape.core.layout import Witness, assumed_orders, is_in_c_order, note_reshape
from autotape.core.op import Attributes, Family, Gradient, Inputs, Op
from autotape.core.placement import placement_of
from autotape.core.tensor import BORROWED, Array, Shape, Tensor, wrap
from autotape.core.writable import LEAST_ELEMENTS, is_alone, writable_copy
from autotape.errors import ArgumentError, ArgumentTypeError, NotCompilableError, user_line
from autotape.sizes.symbolic import assumed, formula, has_sizes

T = TypeVar("T")
_Cuts = tuple[tuple[Op, Attributes, tuple[Shape, ...]], ...]  # the steps of a view, with its indices' shapes
Runner = Callable[[Op, Inputs, Attributes], Tensor]


class View(NamedTuple):
    root: Tensor
    root_data: Callable[[], Any]  # gives what the root held when the view was cut, unless that is gone
    parent: "View | None"
    op: Op
    attributes: Attributes
    witness: Witness | None
    indices: tuple[Tensor, ...]  # the op's further inputs, where a traced position picks the view

    def steps(self) -> "list[View]":
        chain = [self]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        return chain[::-1]


def reference_to(data: Any) -> Callable[[], Any]:
    """Weak for an array, so that a view does not keep its root from being written in place."""
    return weakref.ref(data) if type(data) is np.ndarray else lambda: data


def note_view(
    result: Tensor,
    original: Tensor,
    source: Tensor,
    op: Op,
    attributes: Attributes,
    indices: tuple[Tensor, ...] = (),
) -> None:
    """Mark `result` as cut from the user's `original`, which entered the op as `source`."""
    parent = source._view
    fields = (original, reference_to(source._data)) if parent is None else parent[:2]
    witness = None
    if op.may_copy:
        copies, root, root_data = reshape_copies(source, result.shape), fields[0], fields[1]()
        if (
            root_data is not None
            and type(root_data) is not np.ndarray
            and _merges_axes(source.shape, result.shape)
        ):
            witness, is_sure = Witness(), is_in_c_order(root_data) and not _rests_on_sizes(source)
            note_reshape(root_data, result if copies else witness, is_sure)
            if copies:
                note_reshape(result._data, root, is_sure)
        if copies:
            return
    result._view = tuple.__new__(View, (*fields, parent, op, attributes, witness, indices))


def _rests_on_sizes(source: Tensor) -> bool:
    """Whether an exported model may meet sizes for which this has another layout."""
    view, assumptions = source._view, assumed()
    if not (
        view and assumptions and assumptions.is_only_trace and has_sizes((view.root.shape, source.shape))
    ):
        return False
    return not all(step.op.may_copy for step in view.steps())


def note_copy_or_not(source: Tensor, result: Tensor) -> None:
    """`result` is a copy unless `source` is contiguous."""
    if _rests_on_sizes(source):
        root = source._view.root
        for data in (root._data, result._data):
            if type(data) is not np.ndarray:
                note_reshape(data, root, False)


def _merges_axes(old: Shape, new: Shape) -> bool:
    before, after = (
        set(itertools.accumulate(_example(shape), operator.mul, initial=1)) for shape in (old, new)
    )
    return not before <= after


def is_contiguous(tensor: Tensor) -> bool:
    return _of_layout(_is_contiguous, tensor)


def reshape_copies(tensor: Tensor, shape: Shape) -> bool:
    """Whether NumPy would need a copy."""
    return _of_layout(_needs_copy, tensor, shape)


def _is_contiguous(array: Array) -> bool:
    return array.flags.c_contiguous


def _needs_copy(array: Array, shape: Shape) -> bool:
    if not array.flags.c_contiguous:
        try:
            array.reshape(shape, copy=False)
        except ValueError:
            return True
    return False


def _of_layout(test: Callable[..., bool], tensor: Tensor, *shapes: Shape) -> bool:
    """`test` of an array with the tensor's layout. A traced one has none: its root counts as in C order."""
    view: View | None = tensor._view
    if type(tensor._data) is np.ndarray:  # a slice of writable memory may be a copy
        whole = view.root._data if view else None
        is_plain = type(whole) is not np.ndarray or whole.base is None or _is_variable(view.root)  # type: ignore[union-attr]
        return test(tensor._data if is_plain else _cut(_cuts(view), whole.view()), *shapes)  # type: ignore[union-attr]
    root, given = tensor if view is None else view.root, [_example(x, tensor.shape) for x in shapes]
    if view is None and test is _needs_copy:
        return False
    return bool(formula(_of_model, test, _example(root.shape), root.dtype.kind == "c", _cuts(view), *given))


def _of_model(test: Callable[..., bool], shape: Shape, is_complex: bool, cuts: _Cuts, *shapes: Shape) -> bool:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    item = np.empty(1, np.complex64 if is_complex else bool)  # with two parts
    model = as_strided(item, shape, [step * item.itemsize for step in strides])  # no view reads its memory
    return test(_cut(cuts, model), *shapes)


def _example(item: T, shape: Shape | None = None) -> T:
    """With one part's sizes, if the shape is placed."""
    placement = placement_of(item if shape is None else shape)
    return item if placement is None else placement.example(item)


def _cuts(view: View | None) -> _Cuts:
    return tuple(
        [
            (step.op, _example(step.attributes, step.root.shape), tuple([x.shape for x in step.indices]))
            for step in (view.steps() if view else ())
        ]
    )


def _cut(cuts: _Cuts, array: Array) -> Array:
    for op, attributes, indices in cuts:
        if indices:  # any position has the same strides
            shape = np.broadcast_shapes(*indices) + array.shape[len(indices) :]
            array = np.broadcast_to(array[(0,) * len(indices)], shape)
        else:
            array = np.asarray(op.compute(array, **attributes))
    return array


def _cut_again(view: View, tensor: Tensor) -> Tensor:
    for step in view.steps():
        tensor = run(step.op, (tensor, *step.indices), step.attributes)
    return tensor


def refreshed(tensor: Tensor) -> Tensor:
    """The view, cut again if its root has been written. What was read from a Variable keeps its values.

    The user's tensor stays stale: the new cut is known only to the tapes and traces that are active now.
    """
    view: View = tensor._view
    root = view.root
    if root._data is view.root_data() or _is_variable(root):
        return tensor
    fresh = _cut_again(view, root)
    fresh._view = view._replace(root_data=reference_to(root._data))
    return fresh


def write(target: Tensor, update: Callable[[Runner], Tensor]) -> None:
    """`overwrite` for a write into a part. `update` runs its last op by the function that it gets.

    If nothing but tapes looks on, that op writes in place, so that it costs what it changes.
    """

    def last(op: Op, inputs: Inputs, attributes: Attributes) -> Tensor:
        if not (
            op.in_place
            and not op.overridden
            and all(rule.built_in for rule in op.gradient.rules)
            and _may_own(inputs)
        ):
            return run(op, inputs, attributes)
        active().nearest(GuardLink).check_write(target)
        if not is_alone(target):
            target._data = writable_copy(target._data)
        return run(_in_place(op, op.gradient), inputs, attributes)

    overwrite(target, update(last))


@functools.cache
def _in_place(op: Op, gradient: Gradient) -> Op:
    return replace(op, compute=op.in_place, gradient=gradient)  # type: ignore[arg-type]


def _may_own(inputs: Inputs) -> bool:
    top = active()
    has_only_tapes = len(list(top.chain())) == len(top.records) + 1
    if not (has_only_tapes and all(type(x._data) is np.ndarray for x in inputs)):
        return False
    target, *others = inputs
    is_large = target._data.size >= LEAST_ELEMENTS and target._data.flags.c_contiguous
    return is_large and all(x is not target for x in others)


def overwrite(target: Tensor, value: Tensor) -> None:
    """Give `target`, and whatever shares its memory in NumPy's eyes, the freshly computed `value`."""
    value = conformed(target, value)
    if _is_variable(target):
        target.assign(value)  # type: ignore[attr-defined]
        return
    view: View | None = target._view
    if view is None or not _is_variable(view.root):
        active().nearest(GuardLink).check_write(target)
    if view is None:
        if not all(assumed_orders(target._data)):
            raise NotCompilableError(
                f"the write at {user_line()} goes into a tensor that was reshaped or made contiguous, and "
                "whether that gave a view depends on a memory order that traced and batched tensors do "
                "not have, or on sizes that an export leaves open. Call .copy() on the tensor before you "
                "reshape it."
            )
        target._data, target._id = _in_layout_of(target._data, value._data), value._id
    else:
        target._view, target._data, target._id = _write_into_root(view, value), value._data, value._id


def _in_layout_of(old: Any, new: Any) -> Any:
    """The layout decides which later reshapes are views, so a write keeps it. The result is never `old`."""
    if type(new) is not np.ndarray:
        new.in_c_order, new.reshapes = is_in_c_order(old), () if type(old) is np.ndarray else old.reshapes
    if type(old) is not np.ndarray or type(new) is not np.ndarray:
        return new
    if old.strides == new.strides or 0 in old.strides:
        return new.view() if new is old else new
    result = np.empty_like(old)
    result[...] = new
    return result


def conformed(target: Tensor, value: Tensor) -> Tensor:
    """`value` in the dtype of `target`, under NumPy's rules for an output."""
    if value.shape != target.shape:
        raise ArgumentError(f"a result of shape {value.shape} cannot be written into shape {target.shape}")
    if value.dtype == target.dtype:
        return value
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise ArgumentTypeError(
            f"a {value.dtype} result cannot be written into a tensor of {target.dtype}. "
            "Write `t = t + v` in place of `t += v`, or cast first."
        )
    return value.astype(target.dtype)


def _write_into_root(view: View, value: Tensor) -> View:
    root = view.root
    current = active().nearest(VariableLink).read(root) if _is_variable(root) else root
    if _is_variable(root) and current._data is not view.root_data():
        raise ArgumentError(
            "this tensor was cut from a Variable that has been assigned since. "
            "Write into the Variable itself, or into a copy of the tensor."
        )
    if any(step.op.is_read_only for step in view.steps()):
        raise ArgumentError("a broadcast view is read-only. Write into a copy.")
    if part := next((step for step in view.steps() if step.op.family is Family.ELEMENTWISE), None):
        return _write_into_part(view, part, current, value)
    if all(step.op.put_back for step in view.steps()):
        first, *rest = view.steps()
        wholes, inner = [current], value
        for step in view.steps()[:-1]:
            wholes.append(run(step.op, (wholes[-1], *step.indices), step.attributes))
        for step in reversed(rest):
            inner = _put_back(step, wholes.pop(), inner, run)
        update = functools.partial(_put_back, first, current, inner)
        overwrite(root, update(run)) if _is_variable(root) else write(root, update)
    else:
        flat, places = current.flatten(), np.arange(root.size).reshape(root.shape)
        is_traced = any(step.indices for step in view.steps())
        flat[_cut_again(view, wrap(places)) if is_traced else wrap(_cut(_cuts(view), places), BORROWED)] = (
            value
        )
        overwrite(root, flat.reshape(root.shape))
    return _after_write(view)


def _write_into_part(view: View, part: View, current: Tensor, value: Tensor) -> View:
    """A write into `.real` or `.imag` is one into the same elements of the complex tensor."""
    if current.dtype.kind != "c" or sum(step.op.family is Family.ELEMENTWISE for step in view.steps()) > 1:
        raise ArgumentError("the imaginary part of a real tensor is read-only. Cast it to a complex dtype.")
    whole = None
    for step in view.steps():
        whole = whole if step is part else step._replace(parent=whole, root_data=view.root_data)
    if whole is not None:
        written = _write_into_root(whole, _put_back(part, _cut_again(whole, current), value, run))
        return view._replace(root_data=written.root_data)
    overwrite(view.root, _put_back(part, current, value, run))
    return _after_write(view)


def _after_write(view: View) -> View:
    if not _is_variable(view.root):
        return view
    return view._replace(root_data=reference_to(active().nearest(VariableLink).read(view.root)._data))


def _put_back(step: View, whole: Tensor, part: Tensor, runner: Runner) -> Tensor:
    assert step.op.put_back
    return runner(step.op.put_back, (whole, part, *step.indices), step.attributes)


def _is_variable(tensor: Tensor) -> bool:
    return tensor._id < 0 and type(tensor) is not Tensor
