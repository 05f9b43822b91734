"""Runs the backward rules of one entry of a tape, and checks what users' rules return."""

import functools
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.core.convert import cast, operand, owned
from autotape.core.dispatch import is_tracing, run, run_binary, run_unary, unobserved
from autotape.core.op import Family, Op, Rule
from autotape.core.tensor import Shape, Spec, Tensor, wrap
from autotape.errors import GradientError
from autotape.graph.guesses import guess_kept, may_not_be_finite, verified
from autotape.ops.numpy.elementwise import copy_op, zero_rule
from autotape.ops.numpy.reductions import sum_op
from autotape.ops.numpy.shapes import reshape_op
from autotape.sizes.shapes import reduced_shape, stretched_axes
from autotape.tape.record import Entry, RulePlan
from autotape.tape.user_rules import Results, results_of


class Piece(NamedTuple):
    """A gradient that is zero but for `values`, which belong at a slice or at integer indices.

    With `strides`, they belong in a window, whose offset is the one index.
    """

    values: Tensor
    slices: Any = None
    indices: tuple[Tensor, ...] = ()
    strides: Shape | None = None


Parts = list[tuple[int, Any]]
Rules = Callable[[Entry, RulePlan, Any], Parts]
HALF = np.dtype(np.float16)
# Whether users' ops go without the zero rule, in a pass that is repeated with more care if it gives a NaN.
SHOWS_POLES: ContextVar[bool] = local("autotape_shows_poles", False)


def cotangent_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In float16, a sum would stall at 2048 terms, and the gradient of an image's mean would underflow."""
    return np.dtype(np.float32) if dtype == HALF else dtype


def fitted(gradient: Tensor, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
    """Undoes the broadcasting and the cast of an input."""
    dtype = cotangent_dtype(dtype)
    if gradient._data.shape != shape:
        gradient = run_unary(
            sum_op.op, gradient, {"axis": stretched_axes(gradient._data.shape, shape), "keepdims": False}
        )
        if gradient._data.shape != shape:
            gradient = run_unary(reshape_op.op, gradient, {"shape": shape})
    return (
        gradient
        if gradient._data.dtype == dtype
        else cast(gradient.real if dtype.kind == "f" else gradient, dtype)
    )


def apply_rules(entry: Entry, plan: RulePlan, g: Any) -> Parts:
    """(input position, gradient) for each wanted input that gets one."""
    return with_zero_rule(entry, plan, g, bare_rules(entry, plan, g))


def bare_rules(entry: Entry, plan: RulePlan, g: Any) -> Parts:
    """What the rules give, before the zero rule."""
    op = entry.op
    assert op is not None
    found = []
    for rule, positions in plan.steps:
        if rule is None:
            raise _missing_rule(op, positions[0])
        arguments = rule_arguments(entry, plan, rule)
        try:
            parts = (_built_in_rule if rule.built_in else _users_rule)(entry, rule, positions, g, arguments)
        except Exception as error:
            error.add_note(f"This happened in the gradient of {op.name!r}.")
            raise
        found += [(i, part) for i, part in zip(positions, parts, strict=False) if part is not None]
    return found


def with_zero_rule(entry: Entry, plan: RulePlan, g: Any, parts: Parts) -> Parts:
    """An upstream of exactly zero contributes zero, even against an infinite or NaN slope."""
    op = entry.op
    assert op is not None
    if op.selects and plan.is_built_in:
        return parts
    if not op.is_built_in and SHOWS_POLES.get() and not is_tracing():
        return parts
    if op.family is Family.STACKED and (plan.saved or plan.saves_out):
        return _by_matrix(entry, g, parts)
    if type(g) is tuple:
        return parts
    if op.family is Family.REDUCTION:
        kept = reduced_shape(entry.specs[0][0], entry.attributes["axis"], True)
        g = run_unary(reshape_op.op, g, {"shape": kept})
    elif op.family not in (Family.ELEMENTWISE, Family.ALONG_AXIS):
        return parts
    return [
        (i, run_binary(zero_rule.op, operand(part), g))
        if type(part) is not Piece and (op.family is Family.REDUCTION or part._data.shape == g._data.shape)
        else (i, part)
        for i, part in parts
    ]


def _by_matrix(entry: Entry, g: Any, parts: Parts) -> Parts:
    """The zero rule for each matrix of a stack as a whole."""
    if not any(type(part) is Tensor and may_not_be_finite(part) for _, part in parts):
        return parts
    rank = max(len(entry.specs[0][0]) - 2, 0)
    upstreams = [(x != 0).any(tuple(range(rank, x.ndim))) for x in (g if type(g) is tuple else (g,))]
    is_used = functools.reduce(operator.or_, upstreams)

    def guarded(part: Tensor) -> Tensor:
        return guess_kept(part, is_used.reshape(is_used.shape + (1,) * (part.ndim - rank)) | (part == part))

    return [(i, guarded(part) if type(part) is Tensor else part) for i, part in parts]


def _built_in_rule(entry: Entry, rule: Rule, positions: list[int], g: Any, arguments: list[Any]) -> list[Any]:
    op: Any = entry.op
    # A holomorphic op's rule multiplies by the derivative, and the gradient needs its conjugate.
    conjugate = op.holomorphic and not op.holds_graphs and _is_complex(g)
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


def _users_rule(entry: Entry, rule: Rule, positions: list[int], g: Any, arguments: list[Any]) -> Results:
    op: Any = entry.op
    g = aliases(tuple(map(verified, g)) if type(g) is tuple else verified(g))
    specs, first = entry.specs, rule.wrt or 0
    broadcast = (g[0] if type(g) is tuple else g).shape if op.family is Family.ELEMENTWISE else None

    def checked(returned: Any) -> Results:
        if rule.wrt is not None and not (op.variadic and rule.wrt == len(op.inputs) - 1):
            returned = (returned,)
        else:
            returned = _one_per_input(op, returned, len(specs) - first)
        return [_checked(op, i, returned[i - first], specs[i][0], broadcast) for i in positions]

    results = [
        Spec(specs[i][0] if broadcast is None else broadcast, cotangent_dtype(specs[i][1])) for i in positions
    ]
    return results_of(rule, op.name, g, list(map(aliases, arguments)), checked, results, True)


def _is_complex(g: Any) -> bool:
    if isinstance(g, tuple):
        return any(part.dtype.kind == "c" for part in g)
    return bool(g._data.dtype.kind == "c")


def aliases(g: Any) -> Any:
    """Tensors that a user's rule may write into."""
    if type(g) is not Tensor:
        return tuple(map(aliases, g)) if type(g) is tuple and all(type(x) is Tensor for x in g) else g
    return wrap(g._data) if unobserved() else run(copy_op.op, (g,), {})


def rule_arguments(entry: Entry, plan: RulePlan, rule: Rule) -> list[Any]:
    return [_argument(entry, plan, name) for name in rule.arguments]


def _argument(entry: Entry, plan: RulePlan, name: str) -> Any:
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
        if type(output_ids) is not tuple:
            return wrap(out, output_ids or None)
        return tuple(wrap(part[0], i) for part, i in zip(out, output_ids, strict=True))
    return [shape for shape, _ in specs] if name == "shapes" else plan.wanted


def _one_per_input(op: Op, returned: Any, count: int) -> Any:
    several = isinstance(returned, tuple | list)
    parts = returned if several else (returned,)
    if len(parts) != count:
        raise GradientError(
            f"the rule for {op.name!r} returned {len(parts)} gradient(s), but the op has {count} input(s). "
            "Return one for each input, in order, with None for an input that has no gradient."
        )
    return parts


def _checked(op: Op, position: int, part: Any, shape: Shape, broadcast: Shape | None) -> Tensor | None:
    """A gradient from a user's rule, as a tensor of a shape that fits its input."""
    if part is None:
        return None
    name = op.inputs[min(position, len(op.inputs) - 1)]
    try:
        tensor = owned(part)
    except (TypeError, ValueError) as error:
        raise GradientError(
            f"the rule for {op.name!r} returned a {type(part).__name__} for {name!r}. Return a tensor."
        ) from error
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
