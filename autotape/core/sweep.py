"""The backward sweep: one loop over a tape's entries, last to first."""

import functools
import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast, operand, owned
from autotape.core.dispatch import active, interpreting, run, unobserved
from autotape.core.fusing import fuse
from autotape.core.leaks import LeakWatch, first_order_only
from autotape.core.linearity import TRANSPOSING, call_rule
from autotape.core.record import Entry, Plan, plan_for
from autotape.core.registry import FUNCTIONS, OPS, Family, Op, Rule, Shape
from autotape.core.tensor import BORROWED, Tensor, wrap
from autotape.errors import GradientError

_NO_ATTRIBUTES: dict[str, Any] = {}


class Piece(NamedTuple):
    """A gradient that is zero but for `values`, which belong at a slice or at integer indices."""

    values: Tensor
    slices: Any = None
    indices: tuple[Tensor, ...] = ()


class _Pieces:
    """A gradient's pieces, held back so that many small reads do not each cost a dense array."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.room = 2 * math.prod(shape)
        self.pieces: list[Piece] = []

    def add_to(self, total: Tensor | None) -> Tensor:
        parts = [] if total is None else [total]
        if sliced := [piece for piece in self.pieces if not piece.indices]:
            attributes = {"shape": self.shape, "indices": tuple(piece.slices for piece in sliced)}
            parts.append(run(OPS["add_slices"], tuple(piece.values for piece in sliced), attributes))
        for depth in sorted({len(piece.indices) for piece in self.pieces} - {0}):
            values, indices = self._joined([piece for piece in self.pieces if len(piece.indices) == depth])
            parts.append(run(OPS["scatter_add"], (values, *indices), {"shape": self.shape}))
        return sum(parts[1:], parts[0])

    def _joined(self, pieces: list[Piece]) -> tuple[Tensor, Iterable[Tensor]]:
        if len(pieces) == 1:
            return pieces[0].values, pieces[0].indices
        join, spread = FUNCTIONS["concatenate"], FUNCTIONS["broadcast_arrays"]
        rest = self.shape[len(pieces[0].indices) :]
        spread_indices = [spread(*[cast(i, np.dtype(np.intp)) for i in piece.indices]) for piece in pieces]
        rows = [p.values.reshape((i[0].size, *rest)) for p, i in zip(pieces, spread_indices, strict=True)]
        return join(rows), [join(axis, None) for axis in zip(*spread_indices, strict=True)]


def sweep(
    entries: list[Entry],
    seeds: Iterable[tuple[int, Tensor]],
    sources: Collection[int],
    relevant: set[int] | None,
) -> dict[int, Tensor]:
    """The gradients of those sources that get one. Empties `entries` as it goes, to free what they saved.

    `relevant` holds the IDs that depend on a source, or is None if all tracked ones do.
    """
    add = OPS["add"]
    totals: dict[int, Tensor] = {}
    held: dict[int, _Pieces] = {}
    for target, seed in seeds:
        totals[target] = totals[target] + seed if target in totals else seed

    def finish(tensor_id: int) -> Tensor | None:
        if held and tensor_id in held:
            totals[tensor_id] = held.pop(tensor_id).add_to(totals.get(tensor_id))
        return totals.get(tensor_id) if tensor_id in sources else totals.pop(tensor_id, None)

    may_fuse = unobserved()
    while entries:
        entry = entries.pop()
        op, input_ids, output_ids, plan, gradient, _, specs, _, _ = entry
        if type(plan) is str:
            continue
        assert op is not None
        g = finish(output_ids) if type(output_ids) is int else _upstreams(entry, map(finish, output_ids))
        if g is None:
            continue
        if relevant is not None:
            wanted = tuple([was and i in relevant for was, i in zip(plan.wanted, input_ids, strict=True)])
            plan = plan_for(op, gradient, wanted)
        fusable = may_fuse and op.family is Family.ELEMENTWISE and not op.selects
        for position, part in (fusable and _fused_rules(entry, plan, g)) or _apply_rules(entry, plan, g):
            input_id = input_ids[position]
            shape, dtype = specs[position]
            if type(part) is Piece:
                pieces = held.get(input_id) or held.setdefault(input_id, _Pieces(shape))
                pieces.pieces.append(part)
                pieces.room -= part.values.size
                if pieces.room < 0:
                    totals[input_id] = held.pop(input_id).add_to(totals.get(input_id))
                continue
            if part._data.shape != shape:
                part = unbroadcast(part, shape)
            if part._data.dtype != dtype:
                part = cast(part.real if dtype.kind == "f" and part.dtype.kind == "c" else part, dtype)
            earlier = totals.get(input_id)
            totals[input_id] = part if earlier is None else run(add, (earlier, part), _NO_ATTRIBUTES)
        g = part = earlier = None
    return {source: total for source in sources if (total := finish(source)) is not None}


def unbroadcast(gradient: Tensor, shape: Shape) -> Tensor:
    """Sum a gradient back to the shape of an input that was broadcast."""
    have = gradient._data.shape
    extra = len(have) - len(shape)
    stretched = [extra + i for i, size in enumerate(shape) if size == 1 and have[extra + i] != 1]
    gradient = run(OPS["sum"], (gradient,), {"axis": (*range(extra), *stretched), "keepdims": False})
    return run(OPS["reshape"], (gradient,), {"shape": shape}) if stretched else gradient


def _upstreams(entry: Entry, parts: Iterable[Tensor | None]) -> Any:
    """The upstream of an op with several outputs, with zeros for the unused ones."""
    found = list(parts)
    if all(part is None for part in found):
        return None
    if entry.op and entry.op.runs_graphs:
        return tuple(found)
    zeros = FUNCTIONS["zeros"]
    return tuple(zeros(*out[1:]) if g is None else g for g, out in zip(found, entry.out, strict=True))


def _fused_rules(entry: Entry, plan: Plan, g: Tensor) -> Any:
    """The results of a built-in elementwise op's rules from one kernel, or None if there is none."""
    op, input_ids, output_id, recorded, _, attributes, _, saved, out = entry
    if type(output_id) is not int or (op and op.body):
        return None
    key = (recorded, *attributes.items()) if attributes else recorded
    if key not in plan.fused:
        # Users' rules are not traced: they may have side effects, or read state that changes.
        if not plan.steps or not all(rule and rule.built_in for rule, _ in plan.steps):
            return None
        blank = Entry(op, [BORROWED] * len(input_ids), BORROWED, recorded, attributes=attributes)
        positions = [position for _, some in plan.steps for position in some]

        def rules(g: Tensor, *values: Tensor) -> list[Tensor]:
            arrays = [value._data for value in values]
            traced = blank._replace(
                specs=[((), g.dtype)] * len(blank.input_ids),
                saved=arrays[: len(recorded.saved)],
                out=arrays[-1] if recorded.saves_out else None,
            )
            found = dict(_apply_rules(traced, plan, g))
            return [found.get(position, FUNCTIONS["zeros_like"](g)) for position in positions]

        plan.fused[key] = positions, fuse(rules)
    positions, kernel = plan.fused[key]
    arrays = kernel(g._data, *saved) if out is None else kernel(g._data, *saved, out)
    return arrays and zip(positions, map(wrap, arrays))  # noqa: B905


def _apply_rules(entry: Entry, plan: Plan, g: Any) -> list[tuple[int, Any]]:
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
    return wrap(g._data) if unobserved() else run(OPS["copy"], (g,), _NO_ATTRIBUTES)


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
        axis = entry.attributes["axis"]
        kept = tuple([1 if i in axis else size for i, size in enumerate(entry.specs[0][0])])
        g = run(OPS["reshape"], (g,), {"shape": kept})
    elif family not in (Family.ELEMENTWISE, Family.ALONG_AXIS) or part._data.shape != g._data.shape:
        return part
    return run(OPS["zero_rule"], (operand(part), g), _NO_ATTRIBUTES)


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
