"""In-place writes, and the views that must see them.

No array is ever written into: the Tensor object takes a new array and a new ID. A view remembers
how it was cut from its root. When the root has changed, the view is cut again; when the view is
written, the new values are put into the root.
"""

from typing import Any, NamedTuple

import numpy as np

from autotape.core.dispatch import active, run
from autotape.core.registry import FUNCTIONS, OPS, Attributes, Op
from autotape.core.tensor import BORROWED, HOOKS, Array, Tensor, wrap
from autotape.errors import ArgumentError, ArgumentTypeError, GradientError


class View(NamedTuple):
    root: Tensor
    root_data: Any  # what the root held when the view was cut
    parent: "View | None"
    op: Op
    attributes: Attributes

    def steps(self) -> "list[View]":
        chain = [self]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        return chain[::-1]


def note_view(result: Tensor, original: Tensor, source: Tensor, op: Op, attributes: Attributes) -> None:
    """Mark `result` as cut from the user's `original`, which entered the op as `source`."""
    parent = source._view
    fields = (original, source._data) if parent is None else parent[:2]
    result._view = tuple.__new__(View, (*fields, parent, op, attributes))


def refreshed(tensor: Tensor) -> Tensor:
    """The view, cut again if its root has been written. What was read from a Variable keeps its values."""
    view: View = tensor._view
    root = view.root
    if root._data is view.root_data or _is_variable(root):
        return tensor
    if _positions(view) is None:
        tensor._view = None
        return tensor
    fresh = root
    for step in view.steps():
        fresh = run(step.op, (fresh,), step.attributes)
    fresh._view = view._replace(root_data=root._data)
    if type(fresh._data) is not type(tensor._data):
        return fresh  # a placeholder must not outlive its trace inside the user's tensor
    tensor._data, tensor._id, tensor._view = fresh._data, fresh._id, fresh._view
    return tensor


def overwrite(target: Tensor, value: Tensor) -> None:
    """Give `target`, and whatever shares its memory in NumPy's eyes, the freshly computed `value`."""
    value = conformed(target, value)
    if _is_variable(target):
        target.assign(value)  # type: ignore[attr-defined]
        return
    for record in active().records:
        if record.is_source(target):
            raise GradientError(
                "this tensor is watched, so it cannot be written into: the gradient would have no source. "
                "Write into a copy (y = x.copy()), or use an at.Variable."
            )
    view: View | None = target._view
    if view is not None:
        view = _write_into_root(view, value)
    target._data, target._id, target._view = value._data, value._id, view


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


def _write_into_root(view: View, value: Tensor) -> View | None:
    root = view.root
    current = active().read(root) if _is_variable(root) else root
    if _is_variable(root) and current._data is not view.root_data:
        raise ArgumentError(
            "this tensor was cut from a Variable that has been assigned since. "
            "Write into the Variable itself, or into a copy of the tensor."
        )
    if view.parent is None and view.op.name == "getitem":
        updated = run(OPS["setitem"], (current, value), view.attributes)
    elif (positions := _positions(view)) is None:
        return None
    elif not positions.flags.writeable:
        raise ArgumentError("this view is read-only, as in NumPy. Write into a copy of it.")
    else:
        flat = HOOKS["with_item"](FUNCTIONS["ravel"](current), wrap(positions, BORROWED), value)
        updated = run(OPS["reshape"], (flat,), {"shape": root.shape})
    overwrite(root, updated)
    return view._replace(root_data=active().read(root)._data if _is_variable(root) else root._data)


def _positions(view: View) -> Array | None:
    """Where in the flattened root each element lies, or None if NumPy would have made a copy."""
    base = np.arange(view.root.size).reshape(view.root.shape)
    if type(view.root_data) is np.ndarray and view.root_data.flags.f_contiguous:
        base = base.copy("F")
    positions = base
    for step in view.steps():
        positions = step.op.compute(positions, **step.attributes)
        if step.op.name == "broadcast_to":
            positions.flags.writeable = False
    return positions if np.may_share_memory(positions, base) else None


def _is_variable(tensor: Tensor) -> bool:
    return tensor._id < 0 and type(tensor) is not Tensor


HOOKS["overwrite"] = overwrite
