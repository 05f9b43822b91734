"""Lets a kernel stand in for a rule while nothing records, batches or traces the backward pass."""

import functools
from collections.abc import Callable
from typing import Any

from autotape.core.dispatch import unobserved
from autotape.core.tensor import Tensor, wrap


def with_kernel(kernel: Callable[..., Any]) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """`kernel` takes the rule's arguments, with arrays for tensors. The rule itself serves all other uses."""

    def decorate(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(rule)
        def dispatch(*arguments: Any) -> Tensor:
            if not unobserved():
                return rule(*arguments)
            return wrap(kernel(*[item._data if type(item) is Tensor else item for item in arguments]))

        dispatch.__dict__["kernel"] = kernel
        return dispatch

    return decorate
