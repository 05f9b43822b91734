"""Calls a user's backward or forward rule, in whichever way it can run."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.dispatch import active, interpreting
from autotape.core.op import Rule
from autotape.core.placement import is_placed
from autotape.core.tensor import Spec, Tensor, is_concrete
from autotape.core.tree import flatten, tree_map
from autotape.errors import GradientError
from autotape.tape.leaks import LeakWatch, first_order_only
from autotape.tape.rule_calls import call_rule

Results = Sequence[Tensor | None]
_TAKING_ARRAYS = weakref.WeakSet[Rule]()


def results_of(
    rule: Rule,
    name: str,
    first: object,
    arguments: Sequence[object],
    checked: Callable[[Any], Results],
    specs: Sequence[Spec],
    is_backward: bool,
) -> Results:
    """The `checked` results of the rule of the op `name`. They broadcast to the `specs`."""

    def watched(upstream: object, call: Callable[[], Any]) -> Any:
        return call_rule(f"the op {name!r}", upstream, call) if is_backward else call()

    def on_tensors(first: object, arguments: Sequence[object]) -> Results:
        watch = LeakWatch(active())
        with interpreting(watch):
            returned = watched(first, functools.partial(called, rule, first, arguments))
        return [
            None if x is None else first_order_only(x, watch.leaked, repr(name)) for x in checked(returned)
        ]

    try:
        return on_tensors(first, arguments)
    except GradientError:
        raise
    except Exception:
        # Libraries refuse a tensor without values in many ways. Any other error will come again.
        tensors = [x for x in flatten((first, arguments))[0] if isinstance(x, Tensor)]
        if not rule.as_one_op or all(is_concrete(x._data) for x in tensors) or any(map(is_placed, tensors)):
            raise
        call = rule.as_one_op(rule, name, on_tensors, (first, arguments), specs, is_backward)
        if call is None:
            raise
    return watched(first, call)


def called(rule: Rule, first: object, arguments: Sequence[object]) -> Any:
    """numba's functions take nothing but real arrays."""
    if rule not in _TAKING_ARRAYS:
        try:
            return rule.called(first, arguments)
        except Exception as error:
            if not type(error).__module__.startswith("numba."):
                raise
    arrays = tree_map(lambda x: x.numpy() if isinstance(x, Tensor) else x, (first, arguments))
    returned = rule.called(*arrays)
    _TAKING_ARRAYS.add(rule)
    return returned
