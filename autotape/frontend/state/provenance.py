"""What a traced value was computed from."""

from collections.abc import Collection

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Tensor
from autotape.core.variable import Variable
from autotape.frontend.state.session import Session
from autotape.graph.ir import Value


def ancestors(value: Value, stops: Collection[object] = ()) -> set[object]:
    """The inputs of the outermost trace behind a value, and any `stops` on the way.

    Variables are there as their class, and what a loop carries as a value of that loop's body.
    """
    tracer, needed = value.trace, {value}
    for node in reversed(tracer.nodes):
        if made := [x for x in node.outputs if x in needed and x not in stops]:
            needed = needed.difference(made).union(node.inputs)
    found: set[object] = {x for x in needed if x.constant is None}
    for tensor, inner in tracer.captures.values():
        if inner in found:
            found.remove(inner)
            found |= ancestors(tensor._data, stops) if type(tensor._data) is Value else set()
    variables = {inner for _, inner in tracer.reads.values()}
    return {Variable if x in variables else x for x in found}


def is_tensor_in_python(session: Session, tensor: Tensor) -> bool:
    """Whether uncompiled code would have a tensor here, and not an array."""
    data, reads = operand(tensor)._data, session.reads
    if reads is None or isinstance(tensor, Variable):
        return True
    root = session.root_of(tensor)
    is_lent_array = id(root) in session.borrowed and type(session.borrowed[id(root)].original) is np.ndarray
    if is_lent_array or any(
        root is own for _, own in session.buffers.values()
    ):  # whatever was written into it
        return False
    has_tensors = bool(session.as_tensors or reads.tensor_inputs or reads.tracer.reads)
    if type(data) is not Value or not has_tensors:
        return has_tensors
    found = ancestors(data, {*session.as_arrays, *session.as_tensors}) - session.as_arrays
    is_carried = any(isinstance(x, Value) and x.trace is not reads.tracer for x in found)
    return is_carried or not found.isdisjoint([Variable, *reads.tensor_inputs, *session.as_tensors])
