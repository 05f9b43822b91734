"""Complex arithmetic on real and imaginary parts, so that it fuses and vectorises as real arithmetic does.

The result of each op is joined again, but the next takes the parts, so only the last join is left.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import run
from autotape.core.op import Attributes, Declared, Family, Inputs, Op
from autotape.core.primitives import ASTYPE
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.graph.guesses import REFUSE_NAN
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.shape_rules import infer
from autotape.graph.stack import POP, PUSH, Site, pop, push
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy import logic, reductions
from autotape.ops.numpy.cumulative import cumsum_op
from autotape.ops.numpy.elementary import complex_from_parts
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import broadcast_to, concatenate_op, stack, stack_op
from autotape.ops.numpy.ufuncs import where_op

Parts = tuple[Tensor, Tensor]
_LARGEST_EXPONENT = 16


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
    elif op.op in _RULES:
        dtype = np.finfo(np.result_type(*[x.dtype for x in inputs], 1j)).dtype
        found = _RULES[op.op](*[cast(part, dtype) for x in inputs for part in parts_of(s, x)])
    elif op.is_(ASTYPE):
        real, imaginary = found = parts_of(s, inputs[0])
        kind = attributes["dtype"].kind
        found = (
            found
            if attributes["dtype"].char in "FD"
            else (real != 0) | (imaginary != 0)
            if kind == "b"
            else None
        )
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


def _times(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    return a * c - b * d, a * d + b * c


def _over(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    """Smith's method, in which nothing overflows on the way."""
    is_flat = abs(c) >= abs(d)
    larger, smaller = ew.where(is_flat, c, d), ew.where(is_flat, d, c)
    ratio = ew.where(larger == 0, 0, smaller / larger)
    size = ew.where(larger == 0, abs(larger), larger + smaller * ratio)
    real = ew.where(larger == 0, a, ew.where(is_flat, a + b * ratio, a * ratio + b))
    imaginary = ew.where(larger == 0, b, ew.where(is_flat, b - a * ratio, b * ratio - a))
    return real / size, imaginary / size


def _size(a: Tensor, b: Tensor) -> Tensor:
    """`hypot`, without a call for each element."""
    info, larger = np.finfo(a.dtype), ew.maximum(abs(a), abs(b))
    factor, limit = (a.dtype.type(2.0 ** (info.maxexp * share // 8)) for share in (5, 3))
    scale = ew.where(larger > limit, 1 / factor, ew.where(larger < 1 / limit, factor, a.dtype.type(1)))
    size = ew.sqrt(ew.square(a * scale) + ew.square(b * scale)) / scale
    return ew.where(logic.isinf(a) | logic.isinf(b), np.inf, size)


def _exp(a: Tensor, b: Tensor) -> Parts:
    size = ew.exp(a)
    vanishes = (size == 0) & ~logic.isfinite(b)
    return ew.where(vanishes, 0, size * ew.cos(b)), ew.where(
        vanishes | (b == 0), ew.where(b == 0, b, 0), size * ew.sin(b)
    )


def _sqrt(a: Tensor, b: Tensor) -> Parts:
    larger = ew.sqrt(0.5 * abs(a) + 0.5 * _size(a, b))
    smaller = ew.where(larger == 0, 0, ew.where(logic.isinf(b), np.inf, abs(b) / (2 * larger)))
    return ew.where(a >= 0, larger, smaller), ew.copysign(ew.where(a >= 0, smaller, larger), b)


def _sign(a: Tensor, b: Tensor) -> Parts:
    size = _size(a, b)
    size = ew.where(size == 0, 1, size)
    return a / size, b / size


def _zero_rule(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    vanishes = (c == 0) & (d == 0) & (logic.isnan(a) | logic.isnan(b))
    return ew.where(vanishes, 0, a), ew.where(vanishes, 0, b)


def _whole_power(base: Parts, exponent: object) -> Parts | None:
    if (
        type(exponent) is not np.ndarray
        or exponent.ndim
        or exponent.item() not in range(1, _LARGEST_EXPONENT + 1)
    ):
        return None
    result = base
    for digit in f"{int(exponent.real):b}"[1:]:
        result = _times(*result, *result)
        result = _times(*result, *base) if digit == "1" else result
    return result


_RULES: dict[Op, Callable[..., Any]] = {
    ew.real_op.op: lambda a, b: a,
    ew.imag_op.op: lambda a, b: b,
    complex_from_parts.op: lambda a, _, b, __: (a, b),
    ew.conjugate.op: lambda a, b: (a, -b),
    ew.multiply.op: _times,
    ew.square.op: lambda a, b: _times(a, b, a, b),
    ew.divide.op: _over,
    ew.reciprocal.op: lambda c, d: _over(wrap(np.ones((), c.dtype)), wrap(np.zeros((), c.dtype)), c, d),
    ew.absolute.op: _size,
    ew.sign.op: _sign,
    ew.exp.op: _exp,
    ew.sqrt.op: _sqrt,
    ew.sin.op: lambda a, b: (ew.sin(a) * ew.cosh(b), ew.cos(a) * ew.sinh(b)),
    ew.cos.op: lambda a, b: (ew.cos(a) * ew.cosh(b), -ew.sin(a) * ew.sinh(b)),
    ew.zero_rule.op: _zero_rule,
    logic.equal.op: lambda a, b, c, d: (a == c) & (b == d),
    logic.not_equal.op: lambda a, b, c, d: (a != c) | (b != d),
    logic.isnan.op: lambda a, b: logic.isnan(a) | logic.isnan(b),
    logic.isinf.op: lambda a, b: logic.isinf(a) | logic.isinf(b),
    logic.isfinite.op: lambda a, b: logic.isfinite(a) & logic.isfinite(b),
    matmul_op.op: lambda a, b, c, d: (a @ c - b @ d, a @ d + b @ c),
    REFUSE_NAN: lambda a, b: run(REFUSE_NAN, (a,), {}) & run(REFUSE_NAN, (b,), {}),
}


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
