"""Ops on scalars and tiny arrays, as straight code. An array is a sequence of its elements in C order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from autotape.compiler.lowering.failures import BAD_INDEX, BAD_LABEL, NOT_MET, requirement_number
from autotape.compiler.lowering.storing import formula_of, kind_of, user_formulas
from autotape.core.tensor import Array, Shape
from autotape.graph.ir import Node
from autotape.kernels.codegen.builder import FLOAT64, INT64, Cell, Code, Lanes
from autotape.kernels.codegen.calls import from_libm
from autotape.kernels.codegen.formulas import FORMULAS, apply_formula

Elements = Sequence[Lanes]
FEWEST_PACKED = 4  # elements, from which an array is held in one vector where it can be
Fail = Callable[[Lanes, int, Lanes | int, int], None]  # leaves with an error record, if the condition holds
_VECTOR_CYCLES = range(10, 100)  # the formulas that are worth packing elements into a vector for
# For one number, tables give a result sooner than polynomials do.
_FROM_LIBM = {"exp": "exp", "log": "log", "power": "pow"}


class Packed(Sequence[Lanes]):
    """Elements that are the lanes of one vector."""

    def __init__(self, vector: Lanes) -> None:
        self.vector = vector

    def __len__(self) -> int:
        return self.vector.width

    def __getitem__(self, position: Any) -> Any:
        return self.vector.lane(range(len(self))[position])


def as_vector(elements: Elements) -> Lanes:
    if isinstance(elements, Packed):
        return elements.vector
    vector = elements[0].spread(len(elements))
    for lane, x in enumerate(elements):
        vector = vector if x is elements[0] else vector.with_lane(lane, x)
    return vector


def compute(code: Code, node: Node, inputs: Sequence[Elements], fail: Fail) -> list[Elements]:
    kind, result = kind_of(node), node.outputs[0]
    if kind == "view":
        return [_picked(inputs[0], node.op.compute(_positions(node.inputs[0].shape), **node.attributes))]
    if kind == "check":
        return [[_checked(node, x, fail) for x in inputs[0]]]
    if kind in ("fold", "reduction"):
        axes = node.attributes["axis"]
        rows = (
            np.moveaxis(_positions(node.inputs[0].shape), axes, range(len(axes))).reshape(-1, result.size).T
        )
        return [[_joined(formula_of(node), _picked(inputs[0], row)) for row in rows]]
    if kind in ("padding", "pieces"):
        terms: list[list[Lanes]] = [[] for _ in range(result.size)]
        for part, index in zip(inputs, node.attributes["indices"], strict=True):
            for x, position in zip(part, np.ravel(_positions(result.shape)[index]), strict=True):
                terms[position].append(x)
        return [[_joined("add", some or [code.constant(0, result.dtype)]) for some in terms]]
    columns = [
        _picked(x, np.broadcast_to(_positions(value.shape), result.shape))
        for x, value in zip(inputs, node.inputs, strict=True)
    ]
    if not node.op.is_built_in:
        return [list(map(formula, *columns)) for formula in user_formulas(node)]
    name = formula_of(node)
    is_costly = FORMULAS[name].cost in _VECTOR_CYCLES
    if result.size >= FEWEST_PACKED and (is_costly or any(isinstance(x, Packed) for x in columns)):
        return [Packed(apply_formula(name, list(map(as_vector, columns)), result.dtype))]
    if result.size > 1 and is_costly:
        return [list(Packed(apply_formula(name, list(map(as_vector, columns)), result.dtype)))]
    if name == "zero_rule":
        return [[_zero_rule(x.astype(result.dtype), g) for x, g in zip(*columns, strict=True)]]
    if result.size == 1 and name in _FROM_LIBM and result.dtype == FLOAT64:
        return [[from_libm(_FROM_LIBM[name])(*[x.astype(FLOAT64) for (x,) in columns])]]
    return [[apply_formula(name, row, result.dtype) for row in zip(*columns, strict=True)]]


def _positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _picked(elements: Elements, positions: Array) -> Elements:
    order = np.ravel(positions).tolist()
    if isinstance(elements, Packed) and len(order) >= FEWEST_PACKED:
        return elements if order == list(range(len(elements))) else Packed(elements.vector.shuffle(order))
    return [elements[position] for position in order]


def _joined(formula: str, terms: Elements) -> Lanes:
    return functools.reduce(lambda a, b: apply_formula(formula, (a, b), a.dtype), terms)


def _zero_rule(x: Lanes, upstream: Lanes) -> Lanes:
    """A branch that is never taken adds no latency to a recurrence, as a selection would."""
    result = Cell(x)
    with x.code.when(x != x, likely=False):
        x.code.call("llvm.sideeffect", ir.VoidType())  # or LLVM would make a selection of it
        result.value = (upstream == 0).select(0.0, x)
    return result.value


def _checked(node: Node, given: Lanes, fail: Fail) -> Lanes:
    kind = formula_of(node)
    if kind == "require":
        fail(~given, NOT_MET, requirement_number(**node.attributes), 0)
        return given
    size, index = next(iter(node.attributes.values())), given.astype(INT64)
    wrapped = (
        (index < 0).select(index + size, index) if kind == "index" and given.dtype.kind == "i" else index
    )
    fail(wrapped.view(np.uint64) >= size, BAD_INDEX if kind == "index" else BAD_LABEL, index, size)
    return wrapped.astype(node.outputs[0].dtype)
