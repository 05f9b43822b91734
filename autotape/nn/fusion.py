"""Lets a layer's function run as one op, or as compiled code, in the middle of eager execution."""

import functools
from collections.abc import Callable
from typing import Any

from autotape.core.collectives import replicated
from autotape.core.dispatch import inspected, is_tracing
from autotape.core.registry import OVERRIDES, Spec, changes
from autotape.core.sizes import largest, replicas_of
from autotape.core.tensor import Tensor
from autotape.core.tracing import trace_closed
from autotape.ops.control import NO_BOUND, Callee, call_op, specs_of

# Below this many elements, the ops one by one cost less than compiling ever returns.
LARGE = 2**15


def may_merge_ops() -> bool:
    """Whether one op may stand for several. Not if a user's rule, a device or diagnosis must reach those."""
    return not (OVERRIDES.get() or changes["built-in rules"] or inspected())


def compiled_when_large(f: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`f` takes plain tensors, and hashable options by keyword. Each large shape is compiled once.

    A tape then keeps the inputs alone, and the backward pass recomputes the rest in fused loops.
    """

    @functools.lru_cache(maxsize=64)
    def callee_for(specs: tuple[Spec, ...], options: tuple[Any, ...], *_: Any) -> Callee:
        graph = trace_closed(lambda *tensors: [f(*tensors, **dict(options))], specs, f.__name__)
        return Callee(f.__name__.lstrip("_"), lambda _: graph, specs_of(graph.outputs), follows_layout=True)

    @functools.wraps(f)
    def call(*tensors: Tensor, size: int | None = None, **options: Any) -> Tensor:
        is_small = largest(tensors[0].size if size is None else size) < LARGE
        if is_small or is_tracing() or OVERRIDES.get() or inspected():
            return f(*tensors, **options)
        # With all inputs parallel, the gradients of shared ones are summed later, along with the others.
        if replicas := replicas_of(*[x._data.shape for x in tensors]):
            tensors = tuple([replicated(x, replicas) for x in tensors])
        callee = callee_for(tuple(specs_of(tensors)), tuple(options.items()), changes["registry"], replicas)
        return call_op(NO_BOUND, *tensors, callee=callee)[0]

    return call
