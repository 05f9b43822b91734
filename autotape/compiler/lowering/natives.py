"""Calls of kernels that were compiled apart. Where sizes vary, each call's sizes get a plan of their own."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.compiler.lowering.expressions import Buffer, Layout
from autotape.compiler.lowering.steps import Native
from autotape.core.op import Op
from autotape.core.tensor import Shape
from autotape.graph.ir import Node, Value
from autotape.kernels import Dtype
from autotape.kernels.runtime.pool import NativeCall
from autotape.sizes.symbolic import Size, assumed, formula


def native_step(node: Node, outputs: list[Buffer], inputs: Sequence[Layout]) -> Native:
    specs = tuple([(x.shape, x.dtype) for x in node.inputs])
    return step_for(formula(_loaded, node.op, specs, tuple(node.attributes.items())), outputs, inputs)


def _loaded(op: Op, specs: Sequence[tuple[Shape, Dtype]], attributes: Any) -> NativeCall:
    load = op.native and op.native(*[Value(*spec) for spec in specs], **dict(attributes))
    assert load is not None
    return load()


def step_for(call: Any, outputs: list[Buffer], inputs: Sequence[Layout]) -> Native:
    """`call` is a NativeCall, or a Size that comes to one."""
    present = call
    if type(call) is Size and (assumptions := assumed()):
        present = assumptions.values(call)
        assumptions.guard(formula(_signature, call))
    leading: list[int | Layout] = []
    for position, item in enumerate(present.leading):
        own = formula(operator.getitem, formula(getattr, call, "leading"), position)
        leading.append(Layout.whole(Buffer(0, item.dtype, own), ()) if type(item) is np.ndarray else own)
    return Native(
        [x.buffer for x in inputs],
        outputs,
        formula(getattr, call, "address"),
        formula(getattr, call, "chunks"),
        [*leading, *[Layout.whole(x, ()) for x in outputs], *inputs],
        present.cycles,
        present.may_fail,
        present.owner,
    )


def _signature(call: NativeCall) -> tuple[bool, ...]:
    return call.may_fail, *[type(item) is np.ndarray for item in call.leading]
