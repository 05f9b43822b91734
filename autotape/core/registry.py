"""The tables of ops and of their backward rules. Built-in ops and users' ops share them."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from autotape.context import local
from autotape.core.op import ZERO_SLOPE, Gradient, Op, Rule
from autotape.errors import ArgumentError

OPS: dict[str, Op] = {}
# "registry" counts replaced ops and rules, which outdate compiled code; "built-in rules" counts those alone.
changes: Counter[str] = Counter()
OVERRIDES: ContextVar[Mapping[str, Op]] = local("autotape_overrides", {})


def add_op(op: Op, replace: bool = False) -> Op:
    if old := OPS.get(op.name):
        redefined = old.body and op.body and same_function(old.body, op.body)
        if not (replace or redefined):
            raise ArgumentError(f"an op named {op.name!r} exists. Pick another name, or pass replace=True.")
        # The rules of another function would give a wrong gradient.
        if redefined and (old.inputs, old.attributes) == (op.inputs, op.attributes):
            rules = old.gradient
            own = tuple([rule for rule in rules.rules if not rule.is_derived])
            op.gradient = rules if rules is ZERO_SLOPE else Gradient(own, rules.forward)
            op.batching_rule = op.batching_rule or old.batching_rule
        changes["registry"] += 1
    OPS[op.name] = op
    return op


def add_rule(op: Op, rule: Rule, replace: bool = False) -> None:
    old = op.gradient.rules
    rivals = [r for r in old if not r.is_derived and (r.wrt is None or rule.wrt is None or r.wrt == rule.wrt)]
    redefines = rivals and all(same_function(r.function, rule.function) for r in rivals)
    if (rivals or op.gradient is ZERO_SLOPE) and not (replace or redefines):
        raise ArgumentError(
            f"{op.name!r} already has a gradient. Pass replace=True to replace it, "
            "or use at.override_gradient for one block."
        )
    if rivals or not rule.built_in:
        changes["registry"] += 1
    changes["built-in rules"] += op.is_built_in and not rule.built_in
    # A rule for one input leaves an earlier rule for all of them in charge of the others.
    kept = [r for r in old if rule.wrt is not None and r.wrt != rule.wrt]
    # A forward rule belongs with the backward rule that it was written for.
    op.gradient = Gradient((*kept, rule), op.gradient.forward if redefines or not rivals else None)


def add_forward_rule(op: Op, rule: Rule, replace: bool = False) -> None:
    old = op.gradient.forward
    if op.gradient is ZERO_SLOPE:
        raise ArgumentError(f"{op.name!r} is declared not differentiable. Register its gradient first.")
    if old and not (replace or same_function(old.function, rule.function)):
        raise ArgumentError(f"{op.name!r} already has a forward rule. Pass replace=True to replace it.")
    changes["registry"] += not rule.built_in
    changes["built-in rules"] += op.is_built_in and not rule.built_in
    op.gradient = Gradient(op.gradient.rules, rule)


@contextmanager
def overriding(variants: Mapping[str, Op]) -> Iterator[None]:
    """Inside the block, these ops, and no others, stand in for the registered ones."""
    ops = [OPS[name] for name in variants]
    token = OVERRIDES.set(variants)
    for op in ops:
        op.overridden += 1
    try:
        yield
    finally:
        for op in ops:
            op.overridden -= 1
        OVERRIDES.reset(token)


def parse_rule(op: Op, function: Callable[..., object], wrt: str | None, built_in: bool = False) -> Rule:
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise ArgumentError(
            f"a rule for {op.name!r} takes the upstream gradient and then names what it needs, "
            "without *args or **kwargs"
        )
    offered = [*op.inputs, *op.attributes, "out"]
    # Built-in rules may also ask for the inputs' shapes, and for which gradients are wanted.
    known = [*offered, "shapes", "wanted"] if built_in else offered
    for parameter in parameters[1:]:
        if parameter.name not in known and parameter.default is parameter.empty:
            raise ArgumentError(
                f"the rule for {op.name!r} names {parameter.name!r}, which the op does not have. "
                f"After the upstream gradient it may name: {', '.join(offered)}."
            )
    if wrt is not None and wrt not in op.inputs:
        raise ArgumentError(f"{op.name!r} has no input {wrt!r}. Its inputs are: {', '.join(op.inputs)}.")
    names = tuple(p.name for p in parameters[1:] if p.name in known)
    by_keyword = len(names) < len(parameters) - 1 or any(p.kind is p.KEYWORD_ONLY for p in parameters)
    return Rule(function, names, None if wrt is None else op.inputs.index(wrt), by_keyword, built_in)


def same_function(old: Any, new: Any) -> bool:
    """Whether `new` is `old` defined again, as when a notebook cell is run twice."""
    if old is new:
        return True
    names = [(getattr(f, "__module__", None), getattr(f, "__qualname__", None)) for f in (old, new)]
    if names[0] != names[1] or names[0][1] is None:
        return False
    # Lambdas and throwaway names are shared by unrelated functions.
    return old.__name__ not in ("<lambda>", "_") or bool(old.__code__ == new.__code__)
