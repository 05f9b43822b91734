"""Built-in rules as functions of plain arrays, for a backward pass that nothing observes.

They are traced from the rules themselves. Each takes the upstream, the saved inputs and the saved output,
and gives an array for each wanted input, or None if it cannot. Users' rules may have side effects, and so
are not traced.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.op import Family, Rule
from autotape.core.tensor import BORROWED, Array, Spec, Tensor
from autotape.graph.elementwise_kernel import fuse
from autotape.graph.guesses import has_guesses, with_guesses
from autotape.graph.ir import Graph
from autotape.graph.tracer import trace_closed
from autotape.kernels.runtime.probes import has_finite_factors, is_finite
from autotape.ops.numpy.creation import zeros, zeros_like
from autotape.ops.numpy.indexing import getitem_op
from autotape.tape.record import Entry, RulePlan
from autotape.tape.rules import apply_rules, cotangent_dtype, fitted

_MOST_VARIANTS = 64
# Tracing pays only for shapes that come back.
_PATIENCE = 3


def rules_on_arrays(entry: Entry, plan: RulePlan, g: Array, key: Any) -> Any:
    """The function for this entry, or False. The plan keeps it, for all entries or under `key`."""
    op: Any = entry.op
    if not op.is_built_in or op.family is Family.GATHER or op.is_(getitem_op) or not plan.is_built_in:
        plan.on_arrays = False
        return False
    if op.family is Family.ELEMENTWISE and entry.plan is plan and not entry.attributes:
        plan.on_arrays = plan.on_arrays or _as_kernel(entry, plan)
        return plan.on_arrays
    try:
        visits = plan.visits[key] = plan.visits.get(key, 0) + 1
    except TypeError:  # an attribute cannot be hashed
        return False
    if len(plan.visits) > _MOST_VARIANTS:
        plan.visits.clear()
        plan.variants.clear()
    if op.family is Family.ELEMENTWISE:
        for_any_shape = (entry.plan, (), *entry.attributes.values())
        found = plan.variants[for_any_shape] = plan.variants.get(for_any_shape) or _as_kernel(entry, plan)
    elif (rule := plan.steps[0][0]) and rule.kernel:
        found = _with_arguments(rule, entry)
    elif visits > _PATIENCE:
        found = _as_python(entry, plan, g)
    else:
        return False
    plan.variants[key] = found
    return found


def _rules(entry: Entry, plan: RulePlan, shaped: bool) -> Callable[..., list[Tensor]]:
    recorded, specs = entry.plan, entry.specs
    blank = Entry(entry.op, [BORROWED] * len(specs), BORROWED, recorded, attributes=entry.attributes)

    def rules(g: Tensor, *values: Tensor) -> list[Tensor]:
        arrays = [value._data for value in values]
        traced = blank._replace(
            specs=specs if shaped else [((), g.dtype)] * len(specs),
            saved=arrays[: len(recorded.saved)],
            out=arrays[-1] if recorded.saves_out else None,
        )
        found = dict(apply_rules(traced, plan, g))
        if shaped:
            return [
                fitted(found[i], *specs[i])
                if i in found
                else zeros(specs[i][0], cotangent_dtype(specs[i][1]))
                for i in plan.positions
            ]
        return [found.get(position, zeros_like(g)) for position in plan.positions]

    return rules


def _as_kernel(entry: Entry, plan: RulePlan) -> Any:
    """An elementwise op's rules are one kernel, for any shape."""
    rules = _rules(entry, plan, shaped=False)
    if entry.op and entry.op.selects and not entry.saved:
        graph = trace_closed(rules, [Spec((), np.dtype(float))], "a rule")
        if all(output is graph.inputs[0] for output in graph.outputs):  # as for add
            return lambda g: (g,) * len(plan.positions)
    return fuse(rules)


def _as_python(entry: Entry, plan: RulePlan, g: Array) -> Any:
    """Another op's rules are a list of calls, for one shape."""
    arrays = [g, *entry.saved, *([] if entry.out is None else [entry.out])]
    graph = trace_closed(_rules(entry, plan, shaped=True), arrays, "a rule")
    if not has_guesses(graph):
        return _straight_line(graph, None)
    is_product = entry.op is not None and entry.op.family is Family.CONTRACTION
    return _straight_line(with_guesses(graph), has_finite_factors if is_product else is_finite)


def _with_arguments(rule: Rule, entry: Entry) -> Callable[..., tuple[Array]]:
    """A rule that has a kernel names its tensors first, in the order in which they are saved."""
    kernel: Any = rule.kernel
    options = [entry.attributes[name] for name in rule.arguments if name in entry.attributes]
    return lambda *arrays: (kernel(*arrays, *options),)


def _straight_line(graph: Graph, check: Callable[[Array], bool] | None) -> Any:
    """The function gives None if one of its results fails the `check`."""
    names = {value: f"v{i}" for i, value in enumerate(graph.inputs)}
    scope: dict[str, Any] = {"array": np.asarray, "check": check}

    def name_of(item: Any) -> str:
        scope[f"k{len(scope)}"] = item
        return f"k{len(scope) - 1}"

    def use(values: Any) -> list[str]:
        return [names[value] if value.constant is None else name_of(value.constant) for value in values]

    lines = [f"def rules({', '.join(names.values())}):"]
    for node in graph.nodes:
        arguments = [*use(node.inputs), *[f"{key}={name_of(item)}" for key, item in node.attributes.items()]]
        call = f"{name_of(node.op.compute)}({', '.join(arguments)})"
        names.update({value: f"v{len(names) + i}" for i, value in enumerate(node.outputs)})
        call = (
            f"map(array, {call})"
            if node.returns_tuple
            else call
            if node.outputs[0].shape
            else f"array({call})"
        )
        lines.append(f"{', '.join(use(node.outputs))}{',' * node.returns_tuple} = {call}")
    lines += [f"if not check({result}): return None" for result in use(graph.outputs) if check]
    exec("\n    ".join([*lines, f"return {', '.join(use(graph.outputs))},"]), scope)
    return scope["rules"]
