"""Complex arithmetic on real and imaginary parts, so that it fuses and vectorises as real arithmetic does.

The result of each op is joined again, but the next takes the parts, so only the last join is left.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import run
from autotape.core.op import Attributes, Declared, Family, Inputs, Op
from autotape.core.primitives import ASTYPE
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.graph.complex_forms import FORMS, Parts, times
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.shape_rules import infer
from autotape.graph.stack import POP, PUSH, Site, pop, push
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy import logic, reductions
from autotape.ops.numpy.cumulative import cumprod_op, cumsum_op
from autotape.ops.numpy.elementary import complex_from_parts
from autotape.ops.numpy.shapes import broadcast_to, concatenate, concatenate_op, moveaxis, stack, stack_op
from autotape.ops.numpy.ufuncs import where_op

_LARGEST_EXPONENT = _MOST_FACTORS = 16


class Simplifier(Protocol):
    parts: dict[Value, Parts]  # of the complex values that have been joined

    def emit(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any: ...


def is_complex(x: Any) -> bool:
    return bool(x.dtype.char in "FD")


def part_dtype(x: Any) -> np.dtype[Any]:
    return np.finfo(x.dtype).dtype


def _as_pairs(x: Array) -> Array:
    return np.array(x[..., None], order="C").view(part_dtype(x))


def _from_pairs(x: Array) -> Array:
    return np.array(x, order="C").view(np.result_type(x, 1j))[..., 0]


# The same bytes, with or without a last axis for the two parts.
AS_PAIRS = Op(
    "as_pairs", _as_pairs, Family.OPAQUE, ("x",), shape_rule=lambda x: Spec((*x.shape, 2), part_dtype(x))
)
FROM_PAIRS = Op(
    "from_pairs",
    _from_pairs,
    Family.OPAQUE,
    ("x",),
    shape_rule=lambda x: Spec(x.shape[:-1], np.result_type(x.dtype, 1j)),
)


def parts_of(s: Simplifier, x: Tensor) -> Parts:
    if x.dtype.kind != "c":
        return x, broadcast_to(np.zeros((), x.dtype), x.shape)
    if type(x._data) is np.ndarray:
        return wrap(x._data.real), wrap(x._data.imag)
    if x._data not in s.parts:
        pairs = s.emit(AS_PAIRS, (x,), {})
        s.parts[x._data] = pairs[..., 0], pairs[..., 1]
    real, imaginary = s.parts[x._data]
    return wrap(real._data), wrap(imaginary._data)


def joined(s: Simplifier, parts: Sequence[Tensor], spec: Spec) -> Tensor:
    real, imaginary = (broadcast_to(cast(x, part_dtype(spec)), spec.shape) for x in parts)
    whole = s.emit(FROM_PAIRS, (stack([real, imaginary], -1),), {})
    if type(whole._data) is Value:
        s.parts[whole._data] = real, imaginary
    return whole


def in_parts(s: Simplifier, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    """The result of an op on complex values, or None if it has no such form."""
    if op.is_(POP) and attributes["dtype"].char in "FD":
        whole = Spec(attributes["shape"], attributes["dtype"])
        parts = [
            pop(inputs[0], site, Spec(whole.shape, part_dtype(whole))) for site in _sites(attributes["site"])
        ]
        return (joined(s, parts, whole),)
    makes_complex = op.is_(complex_from_parts) or (op.is_(ASTYPE) and attributes["dtype"].char in "FD")
    if not (op.is_built_in and (makes_complex or any(map(is_complex, inputs)))) or op.must_run:
        return None
    if not all(x.size and (x.dtype.kind in "biu" or x.dtype.char in "fdFD") for x in inputs):
        return None
    if op.is_(PUSH):
        pairs = zip(parts_of(s, inputs[0]), _sites(attributes["site"]), strict=True)
        first, second = (push(x, site, attributes["batch"]) for x, site in pairs)
        return (first + second,)
    spec = infer(op, inputs, attributes)
    if not isinstance(spec, Spec):
        return op.expand(*inputs, **attributes) if op.expand else None
    if op.is_(*_LINEAR) or op.family in (Family.VIEW, Family.GATHER):
        found = _each_part(s, op, inputs, attributes, spec)
    elif op.op in FORMS:
        dtype = np.finfo(np.result_type(*[x.dtype for x in inputs], 1j)).dtype
        found = FORMS[op.op](*[cast(part, dtype) for x in inputs for part in parts_of(s, x)])
    elif op.is_(ASTYPE):
        (real, imaginary), dtype = parts_of(s, inputs[0]), attributes["dtype"]
        if dtype.kind == "c":
            found = (real, imaginary) if dtype.char in "FD" else None
        else:
            found = (real != 0) | (imaginary != 0) if dtype.kind == "b" else cast(real, dtype)
    elif op.is_(*_OF_TRUTHS):
        found = run(op, tuple([cast(x, np.dtype(bool)) for x in inputs]), attributes)
    elif op.is_(reductions.prod_op):
        found = _product(inputs[0], attributes["axis"]).reshape(spec.shape)
    elif op.is_(cumprod_op):
        found = _running_product(inputs[0], attributes["axis"])
    elif op.is_(ew.power):
        found = (
            _whole_power(parts_of(s, inputs[0]), inputs[1]._data) if inputs[0].dtype == spec.dtype else None
        )
    else:
        return op.expand(*inputs, **attributes) if op.expand else None
    return joined(s, found, spec) if type(found) is tuple else found


_LINEAR: list[Declared] = [
    ew.add,
    ew.subtract,
    ew.negative,
    ew.positive,
    ew.copy_op,
    ew.stop_gradient_op,
    where_op,
]
_LINEAR += [reductions.sum_op, cumsum_op, concatenate_op, stack_op]


_OF_TRUTHS: list[Declared] = [logic.logical_and, logic.logical_or, logic.logical_xor, logic.logical_not]
_OF_TRUTHS += [reductions.any_op, reductions.all_op]


def _product(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    """Of neighbours first, so that factors which alternate still cancel."""
    rows = moveaxis(x, axis, range(len(axis))).reshape(reductions.count_of(x.shape, axis), -1)
    while half := len(rows) // 2:
        rows = concatenate([rows[: 2 * half : 2] * rows[1 : 2 * half : 2], rows[2 * half :]])
    return rows


def _running_product(x: Tensor, axis: int) -> Tensor | None:
    """Written out, if it is short."""
    if x.shape[axis] > _MOST_FACTORS:
        return None
    return stack(list(itertools.accumulate(moveaxis(x, axis, 0), operator.mul)), axis)


def _each_part(s: Simplifier, op: Op, inputs: Inputs, attributes: Attributes, spec: Any) -> Any:
    """Indices and conditions serve both parts."""
    is_general = op.is_(*_LINEAR)
    columns = [
        [cast(part, part_dtype(spec)) for part in parts_of(s, x)]
        if (is_general and not (op.is_(where_op) and position == 0)) or x.dtype.kind == "c"
        else [x, x]
        for position, x in enumerate(inputs)
    ]
    return (
        None
        if op.is_(where_op) and is_complex(inputs[0])
        else tuple([run(op, row, attributes) for row in zip(*columns, strict=True)])
    )


def _sites(site: Site) -> list[Site]:
    return [Site(site.frame, -1 - 2 * site.field - part) for part in range(2)]


def _whole_power(base: Parts, exponent: object) -> Parts | None:
    if (
        type(exponent) is not np.ndarray
        or exponent.ndim
        or exponent.item() not in range(1, _LARGEST_EXPONENT + 1)
    ):
        return None
    # NumPy's order, which settles the signs of zeros, and so the side of a branch cut.
    count, part = int(exponent.real), base[0].dtype
    result = None if count < 4 else (wrap(np.ones((), part)), wrap(np.zeros((), part)))
    while count:
        if count % 2:
            result = base if result is None else times(*result, *base)
        base, count = times(*base, *base), count // 2
    return result


def with_real_ends(graph: Graph) -> Graph:
    """The graph takes and gives two parts for each complex value."""
    inputs, outputs, opening, closing = list[Value](), list[Value](), list[Node](), list[Node]()
    for value in graph.inputs:
        parts = tuple([Value(value.shape, part_dtype(value)) for _ in range(2)]) if is_complex(value) else ()
        inputs += parts or [value]
        opening += [Node(complex_from_parts.op, parts, {}, (value,))] if parts else []
    for value in graph.outputs:
        takes = [ew.real_op, ew.imag_op] if is_complex(value) else []
        closing += [Node(take.op, (value,), {}, (Value(value.shape, part_dtype(value)),)) for take in takes]
        outputs += [node.outputs[0] for node in closing[-2:]] if takes else [value]
    return Graph(inputs, [*opening, *graph.nodes, *closing], outputs)
