"""Runs the backward rules of one entry of a tape, and checks what users' rules return."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast, operand, owned
from autotape.core.dispatch import active, interpreting, run, unobserved
from autotape.core.inference import reduced_shape
from autotape.core.leaks import LeakWatch, first_order_only
from autotape.core.linearity import TRANSPOSING, call_rule
from autotape.core.record import Entry, Plan
from autotape.core.registry import OPS, Family, Op, Rule, Shape
from autotape.core.tensor import Tensor, wrap
from autotape.errors import GradientError


class Piece(NamedTuple):
    """A gradient that is zero but for `values`, which belong at a slice or at integer indices."""

    values: Tensor
    slices: Any = None
    indices: tuple[Tensor, ...] = ()


Parts = list[tuple[int, Any]]
Rules = Callable[[Entry, Plan, Any], Parts]


def fitted(gradient: Tensor, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
    """Undoes the broadcasting and the cast of an input."""
    if gradient._data.shape != shape:
        gradient = run(
            OPS["sum"], (gradient,), {"axis": stretched_axes(gradient._data.shape, shape), "keepdims": False}
        )
        if gradient._data.shape != shape:
            gradient = run(OPS["reshape"], (gradient,), {"shape": shape})
    return (
        gradient
        if gradient._data.dtype == dtype
        else cast(gradient.real if dtype.kind == "f" else gradient, dtype)
    )


@functools.lru_cache(maxsize=1024)
def stretched_axes(wide: Shape, narrow: Shape) -> Shape:
    extra = len(wide) - len(narrow)
    return (
        *range(extra),
        *[extra + i for i, size in enumerate(narrow) if size == 1 and wide[extra + i] != 1],
    )


def apply_rules(entry: Entry, plan: Plan, g: Any) -> Parts:
    """(input position, gradient) for each wanted input that gets one."""
    op = entry.op
    assert op is not None
    found = []
    for rule, positions in plan.steps:
        if rule is None:
            raise _missing_rule(op, positions[0])
        arguments = [_argument(entry, plan, name) for name in rule.arguments]
        try:
            parts = (_built_in_rule if rule.built_in else _users_rule)(entry, rule, positions, g, arguments)
        except Exception as error:
            error.add_note(f"This happened in the gradient of {op.name!r}.")
            raise
        # A pass that will be transposed leaves the zero rule to the pass that does it.
        plain = (op.selects and rule.built_in) or type(g) is tuple or TRANSPOSING.get()
        for position, part in zip(positions, parts):  # noqa: B905
            if part is not None:
                found.append((position, part if plain else _zero_rule(entry, g, part)))
    return found


def _built_in_rule(entry: Entry, rule: Rule, positions: list[int], g: Any, arguments: list[Any]) -> list[Any]:
    op: Any = entry.op
    # A holomorphic op's rule multiplies by the derivative, and the gradient needs its conjugate.
    conjugate = op.holomorphic and not op.runs_graphs and _is_complex(g)
    returned = rule.function(_conjugate(g) if conjugate else g, *arguments)
    if type(returned) is tuple or type(returned) is list:
        parts = [returned[position - (rule.wrt or 0)] for position in positions]
    else:
        parts = [returned]
    return list(map(_conjugate, parts)) if conjugate else parts


def _conjugate(part: Any) -> Any:
    if type(part) is Piece:
        return part._replace(values=part.values.conj())
    return None if part is None else tuple(map(_conjugate, part)) if type(part) is tuple else part.conj()


def _users_rule(entry: Entry, rule: Rule, positions: list[int], g: Any, arguments: list[Any]) -> list[Any]:
    op: Any = entry.op
    watch = LeakWatch(active())
    g, arguments = _aliases(g), list(map(_aliases, arguments))
    if rule.by_keyword:
        call = functools.partial(rule.function, g, **dict(zip(rule.arguments, arguments, strict=True)))
    else:
        call = functools.partial(rule.function, g, *arguments)
    with interpreting(watch):
        returned = call_rule(f"the op {op.name!r}", g, call)
    if rule.wrt is not None and not (op.variadic and rule.wrt == len(op.inputs) - 1):
        returned = (returned,)
    else:
        returned = _one_per_input(op, returned, len(entry.input_ids) - (rule.wrt or 0))
    parts = [(position, returned[position - (rule.wrt or 0)]) for position in positions]
    return [
        None if part is None else first_order_only(_checked(entry, i, part, g), watch.leaked, repr(op.name))
        for i, part in parts
    ]


def _is_complex(g: Any) -> bool:
    if type(g) is tuple:
        return any(part.dtype.kind == "c" for part in g)
    return bool(g._data.dtype.kind == "c")


def _aliases(g: Any) -> Any:
    """Tensors that a user's rule may write into."""
    if type(g) is not Tensor:
        return tuple(map(_aliases, g)) if type(g) is tuple and all(type(x) is Tensor for x in g) else g
    return wrap(g._data) if unobserved() else run(OPS["copy"], (g,), {})


def _argument(entry: Entry, plan: Plan, name: str) -> Any:
    op, input_ids, output_ids, recorded, _, attributes, specs, saved, out = entry
    assert op is not None
    if name in attributes:
        return attributes[name]
    if name in op.inputs:
        first = op.inputs.index(name)
        if op.variadic and first == len(op.inputs) - 1:
            rest = input_ids[first:]
            return tuple(
                wrap(a, i or None) for a, i in zip(saved[len(saved) - len(rest) :], rest, strict=True)
            )
        return wrap(saved[recorded.saved.index(first)], input_ids[first] or None)
    if name == "out":
        if type(output_ids) is int:
            return wrap(out, output_ids or None)
        return tuple(wrap(part[0], i) for part, i in zip(out, output_ids, strict=True))
    return [shape for shape, _ in specs] if name == "shapes" else plan.wanted


def _zero_rule(entry: Entry, g: Tensor, part: Any) -> Any:
    """An upstream of exactly zero contributes zero, even against an infinite or NaN slope."""
    assert entry.op is not None
    family = entry.op.family
    if family is Family.REDUCTION:
        kept = reduced_shape(entry.specs[0][0], entry.attributes["axis"], True)
        g = run(OPS["reshape"], (g,), {"shape": kept})
    elif family not in (Family.ELEMENTWISE, Family.ALONG_AXIS) or part._data.shape != g._data.shape:
        return part
    return run(OPS["zero_rule"], (operand(part), g), {})


def _one_per_input(op: Op, returned: Any, count: int) -> Any:
    several = isinstance(returned, tuple | list)
    parts = returned if several else (returned,)
    if len(parts) != count:
        raise GradientError(
            f"the rule for {op.name!r} returned {len(parts)} gradient(s), but the op has {count} input(s). "
            "Return one for each input, in order, with None for an input that has no gradient."
        )
    return parts


def _checked(entry: Entry, position: int, part: Any, g: Any) -> Tensor:
    """A gradient from a user's rule, as a tensor of a shape that fits its input."""
    op = entry.op
    assert op is not None
    name = op.inputs[min(position, len(op.inputs) - 1)]
    try:
        tensor = owned(part)
    except (TypeError, ValueError) as error:
        raise GradientError(
            f"the rule for {op.name!r} returned a {type(part).__name__} for {name!r}. Return a tensor."
        ) from error
    shape = entry.specs[position][0]
    broadcast = (g[0] if type(g) is tuple else g).shape if op.family is Family.ELEMENTWISE else shape
    if tensor.shape not in (shape, broadcast):
        raise GradientError(
            f"the rule for {op.name!r} returned shape {tensor.shape} for the input {name!r}, which has shape "
            f"{shape}. Return that shape; if the op broadcast the input, sum over the broadcast axes."
        )
    return tensor


def _missing_rule(op: Op, position: int) -> GradientError:
    name = op.inputs[min(position, len(op.inputs) - 1)]
    return GradientError(
        f"the op {op.name!r} has no gradient for its input {name!r}. Register one with "
        f"at.register_gradient({op.name!r}), or declare at.not_differentiable({op.name!r})."
    )
