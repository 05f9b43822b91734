"""Takes Python values apart into tensors, so that a branch or a loop can carry them, and puts them back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, snapshot
from autotape.core.placement import broadcast_over, is_placed, placement_of
from autotape.core.tensor import Spec, Tensor, WeakTensor, wrap
from autotape.core.variable import Variable
from autotape.errors import user_line
from autotape.frontend.state.buffers import for_ops
from autotape.frontend.state.kinds import (
    UNSET,
    Maybe,
    Unknown,
    attributes_of,
    expect,
    is_atom,
    is_number,
    is_numeric_array,
    is_record,
    is_sequence,
    is_traced,
    like_tuple,
    same_atoms,
    with_attributes,
)
from autotape.frontend.state.session import Session, current
from autotape.ops.numpy.creation import zeros
from autotape.sizes.symbolic import Size


@dataclass(eq=False, slots=True)
class Form:
    """The structure of a value.

    Where it `is_fixed`, that part is the same on every path, and is not carried.
    """

    kind: str  # "array", "node", "other", "unset", "maybe" or "unknown"
    value: Any = None
    is_fixed: bool = True
    spec: Spec | None = None
    is_weak: bool = False
    tensor: Tensor | None = None  # the array's content when the form was taken
    children: Sequence[Form] = ()
    layout: Any = None  # a node's type and keys

    def signature(self) -> object:
        own = self.kind, self.is_fixed, self.spec, self.spec and placement_of(self.spec.shape), self.is_weak
        return *own, *[child.signature() for child in self.children]


class Rows:
    """Stands, in a list, for all that the steps of a traced loop have appended to it."""

    def __init__(self, forms: Sequence[Form], stacks: Sequence[Tensor], count: int) -> None:
        self.forms, self.stacks, self.count = forms, stacks, count
        self.size = count * len(forms)

    def item(self, session: Session, position: int) -> Any:
        step, place = divmod(position, len(self.forms))
        tensors = iter([stack[step].copy() for stack in self.stacks])
        made: list[Any] = []
        item = [build(session, form, tensors, made) for form in self.forms][place]
        session.frozen |= {id(part): part for part in made}
        session.rows.update(map(id, made))
        return item


def form_of(session: Session, value: Any, depth: int = 8) -> Form:
    kind = type(value)
    if value is UNSET or kind is Unknown:
        return Form("unset" if value is UNSET else "unknown", value)
    if kind is Maybe:
        return Form("maybe", value, children=[form_of(session, part, depth) for part in value])
    if kind is Size:
        return Form("array", value, True, Spec((), np.result_type(value.example)), True)
    if is_number(value) and (kind is not int or abs(value) < 2**63):
        return Form("array", value, True, Spec((), np.result_type(value)), kind in PYTHON_NUMBERS)
    if is_numeric_array(value) or (isinstance(value, Tensor) and not isinstance(value, Variable)):
        tensor = for_ops(session, value) if kind is np.ndarray else value
        if isinstance(tensor, Tensor) and type(session.root_of(tensor)._data) is Unknown:
            return Form("unknown", session.root_of(tensor)._data)
        tensor = snapshot(tensor)
        return Form("array", value, True, Spec(tensor.shape, tensor.dtype), kind is WeakTensor, tensor)
    if kind is Rows:
        return Form("node", value, children=[form_of(session, x) for x in value.stacks], layout=(Rows, value))
    if not depth or (
        session.reads
        and id(value) in session.reads.objects
        and session.reads.objects[id(value)].original is None
    ):
        return Form("other", value)
    if is_sequence(value):
        return Form(
            "node", value, children=[form_of(session, x, depth - 1) for x in value], layout=(kind, len(value))
        )
    if kind is dict or is_record(value):
        parts = value if kind is dict else attributes_of(value)
        return Form(
            "node",
            value,
            children=[form_of(session, x, depth - 1) for x in parts.values()],
            layout=(kind, tuple(parts)),
        )
    return Form("other", value)


def loosened(form: Form) -> Form:
    """For a value that exists on one path alone. All its arrays are carried."""
    if form.kind == "array":
        return replace(form, is_fixed=form.tensor is None)
    children = list(map(loosened, form.children))
    return replace(form, children=children, is_fixed=not children) if form.kind in ("node", "maybe") else form


def join(a: Form, b: Form, name: object) -> Form:
    """A form that both values fit."""
    if (
        a.is_fixed
        and b.is_fixed
        and (a.value is b.value or (is_atom(a.value) and same_atoms(a.value, b.value)))
    ):
        return a
    if unknown := next((form for form in (a, b) if form.kind == "unknown"), None):
        return unknown
    if {a.kind, b.kind} & {"unset", "maybe"}:
        values = [
            form.children[0] if form.kind == "maybe" else form for form in (a, b) if form.kind != "unset"
        ]
        value = join(*values, name) if len(values) == 2 else loosened(values[0])  # type: ignore[call-arg]
        return value if value.kind == "unknown" else Form("maybe", None, False, children=[value, _FLAG])
    if a.kind == b.kind == "array" and (spec := _common_spec(a, b)):
        return Form("array", None, False, spec, a.is_weak and b.is_weak)
    if a.kind == b.kind == "node" and a.layout == b.layout:
        children = [join(*pair, name) for pair in zip(a.children, b.children, strict=True)]
        unknown = next((child for child in children if child.kind == "unknown"), None)
        return unknown or Form("node", None, False, children=children, layout=a.layout)
    paths = f"{_described(a)} or {_described(b)}"
    return Form(
        "unknown", Unknown(f"{name}, which is {paths}, depending on the traced test at {user_line()}")
    )


_FLAG = Form("array", None, False, Spec((), np.dtype(bool)), True)


def _common_spec(a: Form, b: Form) -> Spec | None:
    assert a.spec and b.spec
    if a.spec.shape != b.spec.shape:
        return None
    shape = a.spec.shape if is_placed(a.spec) else b.spec.shape
    if a.spec.dtype == b.spec.dtype:
        return Spec(shape, a.spec.dtype)
    if shape or any(x.spec and x.spec.dtype.kind == "b" and not x.is_weak for x in (a, b)):
        return None
    return Spec(
        shape,
        np.result_type(
            *[x.spec.dtype.type(0).item() if x.is_weak else x.spec.dtype for x in (a, b) if x.spec]
        ),
    )


def _described(form: Form) -> str:
    if form.spec:
        return f"{form.spec.dtype} of shape {form.spec.shape}"
    if form.kind == "node":
        return f"a {form.layout[0].__name__} of {len(form.children)}"
    return repr(form.value) if is_atom(form.value) else f"a {type(form.value).__name__}"


def parts(form: Form, given: Form | None) -> Iterator[tuple[Form, Form | None]]:
    """Each array and node of `form` that is not fixed, with that part of a value's own form, if any."""
    if given and given.kind in ("unset", "unknown"):
        given = None
    if form.is_fixed:
        return
    if form.kind == "maybe":
        flag = Form("array", given is not None)
        value, flag = given.children if given and given.kind == "maybe" else (given, flag)
        yield from parts(form.children[0], value)
        yield form.children[1], flag
        return
    yield form, given
    for position, child in enumerate(form.children):
        yield from parts(child, given and given.children[position])


def specs_in(form: Form) -> list[Spec]:
    return [part.spec for part, _ in parts(form, None) if part.spec]


def tensors_for(form: Form, given: Form) -> list[Tensor]:
    """What carries the value whose own form is `given`."""
    tensors = []
    for part, own in parts(form, given):
        if part.spec:
            shape, dtype = part.spec.shape, part.spec.dtype
            if own and own.spec and own.spec.dtype.kind in "iu" and dtype.kind in "fc":
                _note_conversion(own.value if own.tensor is None else own.tensor, dtype)
            tensor = (
                zeros(shape, dtype)
                if own is None
                else snapshot(cast(own.value if own.tensor is None else own.tensor, dtype))
            )
            tensors.append(broadcast_over(tensor, placement_of(shape)))
    return tensors


def _note_conversion(integer: Any, dtype: np.dtype[Any]) -> None:
    """One path has an integer where another has a float."""
    current().mixed_types += 1
    if np.result_type(getattr(integer, "dtype", int)).itemsize == dtype.itemsize == 8:
        expect(
            abs(cast(integer, dtype)) <= 2.0**53 if is_traced(integer) else abs(int(integer)) <= 2**53,
            "has an integer that a float cannot hold, where another path has a float",
        )


def build(session: Session, form: Form, tensors: Iterator[Tensor], made: list[Any]) -> Any:
    """The value that these tensors carry. `made` gets its parts, in the order of `parts`."""
    if form.is_fixed:
        return form.value
    if form.kind == "maybe":
        value, flag = (build(session, child, tensors, made) for child in form.children)
        return Maybe(value, flag)
    made.append(None)
    position = len(made) - 1
    result: Any
    if form.kind == "array":
        tensor = next(tensors)
        result = WeakTensor.of(tensor) if form.is_weak else wrap(tensor._data, tensor._id)
    else:
        (kind, keys), children = (
            form.layout,
            [build(session, child, tensors, made) for child in form.children],
        )
        if kind is Rows:
            result = Rows(keys.forms, children, keys.count)
        elif type(keys) is int:
            result = like_tuple(kind, children)
        else:
            pairs = zip(keys, children, strict=True)
            result = dict(pairs) if kind is dict else with_attributes(kind, pairs)
    made[position] = session.fresh(result)
    return result
