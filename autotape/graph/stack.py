"""The stack on which the forward pass of a loop or a branch leaves residuals for its reverse pass.

`push` gives a *link*, and `pop` takes it. Its value means nothing. It makes the one depend on the other, so
that pruning, batching and tapes treat a residual like any other value.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.core.dispatch import run
from autotape.core.op import Family, Op
from autotape.core.tensor import Array, Shape, Spec, Tensor
from autotape.graph.ir import Graph, Node
from autotape.ops.batching import Batch

LINK = np.dtype(np.float32)
# The bytes of residuals that a program keeps. Loops that need more keep checkpoints, and run again from them.
BUDGET = 768 * 2**20
_STACKS: ContextVar[dict["Site", list[Array]]] = local("autotape_stacks")


class Frame:
    """The residuals that one run of a body pushes. They lie together, and are popped by one reverse step."""

    def __repr__(self) -> str:
        return "frame"


class Site(NamedTuple):
    frame: Frame
    field: int


@contextmanager
def empty_stacks() -> Iterator[None]:
    """For graphs that are evaluated, and not compiled."""
    token = _STACKS.set(defaultdict(list))
    try:
        yield
    finally:
        _STACKS.reset(token)


def _push(x: Array, *, site: Site, batch: Shape) -> tuple[Array]:
    _STACKS.get()[site].append(x)
    return (np.zeros(batch, LINK),)


def _pop(link: Array, *, site: Site, shape: Shape, dtype: np.dtype[Any]) -> tuple[Array]:
    """A site that nothing pushes to holds a cotangent that is zero."""
    stack = _STACKS.get()[site]
    return (stack.pop() if stack else np.zeros(shape, dtype),)


def _batched_push(axis: Batch, op: Op, x: Tensor, *, site: Site, batch: Shape) -> tuple[Tensor]:
    return axis.run_on_wholes(op, [x], site=site, batch=(axis.size, *batch))


def _batched_pop(axis: Batch, op: Op, link: Tensor, *, shape: Shape, **attributes: object) -> tuple[Tensor]:
    return axis.run_on_wholes(op, [link], shape=(axis.size, *shape), **attributes)


PUSH = Op(
    "push",
    _push,
    Family.OPAQUE,
    ("x",),
    attributes=("site", "batch"),
    shape_rule=lambda x, site, batch: [Spec(batch, LINK)],
    batching_rule=_batched_push,
    selects=True,
    holomorphic=False,
    uses_stack=True,
)
POP = Op(
    "pop",
    _pop,
    Family.OPAQUE,
    ("link",),
    attributes=("site", "shape", "dtype"),
    shape_rule=lambda link, site, shape, dtype: [Spec(shape, dtype)],
    batching_rule=_batched_pop,
    selects=True,
    holomorphic=False,
    uses_stack=True,
)


def push(x: Tensor, site: Site, batch: Shape = ()) -> Tensor:
    """`batch` is the shape of the link: the leading axes that `vmap` gave to `x`."""
    return run(PUSH, (x,), {"site": site, "batch": batch})[0]


def pop(link: Tensor, site: Site, spec: Spec) -> Tensor:
    return run(POP, (link,), {"site": site, "shape": spec.shape, "dtype": spec.dtype})[0]


def stack_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """Those that push or pop, at any depth."""
    for node in nodes:
        if node.op.uses_stack:
            yield node
        for inner in node.inner():
            yield from stack_nodes(inner.nodes) if isinstance(inner, Graph) else ()


def uses_stack(node: Node) -> bool:
    return next(stack_nodes([node]), None) is not None
