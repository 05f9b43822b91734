"""Ops on scalars and tiny arrays, as straight code. An array is a list of its elements in C order."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from autotape.compiler.lowering.failures import BAD_INDEX, BAD_LABEL, NOT_MET, requirement_number
from autotape.compiler.lowering.storing import formula_of, kind_of, user_formulas
from autotape.core.tensor import Array, Shape
from autotape.graph.ir import Node
from autotape.kernels.codegen.builder import FLOAT64, INT64, Cell, Code, Lanes, from_libm
from autotape.kernels.codegen.formulas import FORMULAS, apply_formula
from autotape.kernels.codegen.host import cpu

Elements = list[Lanes]
Fail = Callable[[Lanes, int, Lanes | int, int], None]  # leaves with an error record, if the condition holds
_VECTOR_CYCLES = range(10, 100)  # the formulas that are worth packing elements into a vector for
# For one number, tables give a result sooner than polynomials do.
_FROM_LIBM = {"exp": "exp", "log": "log", "power": "pow"}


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
        terms: list[Elements] = [[] for _ in range(result.size)]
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
    if name == "zero_rule":
        return [[_zero_rule(x.astype(result.dtype), g) for x, g in zip(*columns, strict=True)]]
    if result.size == 1 and name in _FROM_LIBM and result.dtype == FLOAT64:
        return [[from_libm(_FROM_LIBM[name])(*[x.astype(FLOAT64) for (x,) in columns])]]
    if result.size == 1 or FORMULAS[name].cost not in _VECTOR_CYCLES:
        return [[apply_formula(name, row, result.dtype) for row in zip(*columns, strict=True)]]
    width, found = min(cpu().lanes(result.dtype.itemsize), 1 << (result.size - 1).bit_length()), list[Lanes]()
    for start in range(0, result.size, width):
        vector = apply_formula(
            name, [_packed(x[start : start + width], width) for x in columns], result.dtype
        )
        found += map(vector.lane, range(min(width, result.size - start)))
    return [found]


def _positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _picked(elements: Elements, positions: Array) -> Elements:
    return [elements[position] for position in np.ravel(positions)]


def _packed(elements: Elements, width: int) -> Lanes:
    vector = elements[0].spread(width)
    for lane, x in enumerate(elements[1:], 1):
        vector = vector.with_lane(lane, x)
    return vector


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
