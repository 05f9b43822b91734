"""A graph of ONNX's operators while it is being built, in plain Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autotape.core.tensor import Array, Shape
from autotape.kernels import Dtype

BOOL, INT32, INT64, UINT64, FLOAT32, FLOAT64 = (
    np.dtype(code) for code in ("?", "i4", "i8", "u8", "f4", "f8")
)
_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_RESULT_DTYPES = dict.fromkeys(_TESTS, BOOL) | dict.fromkeys(("Shape", "ArgMax", "ArgMin"), INT64)
_FEW = 64  # constants with up to so many elements are shared by value, within one graph


@dataclass(frozen=True)
class Wire:
    """A value in the model. Only those that stand for a value of the trace know their shape."""

    name: str
    dtype: Dtype
    shape: Shape = field(default=(), compare=False)
    constant: Array | None = field(default=None, compare=False)  # not of a weight, which may be replaced


Operand = Wire | float | None


class Operator(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    title: str = ""  # which a runtime quotes when the operator fails

    def graphs(self) -> list[Builder]:
        return [item for item in self.attributes.values() if isinstance(item, Builder)]


class Names:
    """Hands out each name once. The user's are asked for first, and so stay as they are."""

    def __init__(self) -> None:
        self._taken, self._counts = {""}, Counter[str]()

    def unique(self, wish: str) -> str:
        name = wish = as_text(wish)
        while name in self._taken:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._taken.add(name)
        return name


def as_text(name: str) -> str:
    """Protobuf takes only what UTF-8 can encode."""
    return name.encode(errors="backslashreplace").decode()


def working(dtype: Dtype) -> Dtype:
    """ONNX Runtime computes in four dtypes. The others pass through one of those."""
    if dtype in (FLOAT32, FLOAT64, INT32, INT64):
        return dtype
    return FLOAT32 if dtype.kind == "f" else INT64


class Builder:
    """The model's graph, or the body of a loop or a branch, which sees the wires of those around it."""

    def __init__(self, names: Names, root: Builder | None = None) -> None:
        self.names, self.root = names, root or self
        self.inputs: list[Wire] = []
        self.outputs: list[Wire] = []
        self.operators: list[Operator] = []
        self.initializers: dict[str, Array] = {}
        self.checks: list[Wire] = []  # zeros, which fail to be computed if something is wrong
        self.is_reached: Wire | None = None  # in an inner graph: true, but not known to be until it runs
        self._constants: dict[object, Wire] = {}
        self._transposed: dict[Wire, tuple[Wire, Sequence[int]]] = {}

    def wire(self, wish: str, dtype: Dtype, shape: Shape = ()) -> Wire:
        return Wire(self.names.unique(wish), dtype, shape)

    def __call__(self, kind: str, *inputs: Operand, **attributes: Any) -> Wire:
        """An operator with one result. Numbers take the dtype of the first wire, and so does the result."""
        values = inputs[1:] if kind == "Where" else inputs
        dtype = next(x.dtype for x in values if isinstance(x, Wire))
        given = [x if x is None or isinstance(x, Wire) else self.constant(np.array(x, dtype)) for x in inputs]
        return self.several(kind, given, [_RESULT_DTYPES.get(kind, dtype)], **attributes)[0]

    def several(
        self, kind: str, inputs: Sequence[Wire | None], dtypes: Sequence[Dtype], **attributes: Any
    ) -> list[Wire]:
        results = [self.wire(kind, dtype) for dtype in dtypes]
        names = [x.name if x else "" for x in inputs]
        self.operators.append(Operator(kind, names, [x.name for x in results], attributes))
        return results

    def constant(self, array: Array) -> Wire:
        is_small = array.size <= _FEW
        owner = self if is_small else self.root
        key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
        if key not in owner._constants:
            name = self.names.unique("constant")
            owner.initializers[name] = array
            owner._constants[key] = Wire(name, array.dtype, array.shape, array)
        return owner._constants[key]

    def integers(self, values: Any) -> Wire:
        return self.constant(np.array(values, INT64))

    def cast(self, x: Wire, dtype: Dtype) -> Wire:
        if x.dtype == dtype:
            return x
        if x.constant is not None and x.constant.size <= _FEW:
            with np.errstate(all="ignore"):
                return self.constant(x.constant.astype(dtype))
        return Wire(self.several("Cast", [x], [dtype], to=dtype)[0].name, dtype, x.shape)

    def widened(self, x: Wire) -> Wire:
        return self.cast(x, working(x.dtype))

    def transposed(self, x: Wire, axes: Sequence[int]) -> Wire:
        if x in self._transposed:
            x, earlier = self._transposed[x]
            axes = [earlier[axis] for axis in axes]
        if list(axes) == sorted(axes):
            return x
        result = self("Transpose", x, perm=list(axes))
        self._transposed[result] = x, axes
        return result

    def unsqueezed(self, x: Wire, *axes: int) -> Wire:
        return self("Unsqueeze", x, self.integers(axes)) if axes else x

    def squeezed(self, x: Wire, *axes: int) -> Wire:
        return self("Squeeze", x, self.integers(axes)) if axes else x

    def require(self, valid: Wire, message: str) -> None:
        """ONNX has no assertion. So this reads beyond a table of one zero, under the message as its name."""
        if self.is_reached:  # or a runtime might fold the failure while it loads the model
            valid = self("And", valid, self.is_reached)
        failures = self("ReduceSum", self.cast(self("Not", valid), INT64), keepdims=0)
        self.checks.append(self("Gather", self.integers([0]), failures))
        self.operators[-1] = self.operators[-1]._replace(title=self.names.unique(message))

    def passed(self) -> Wire:
        """A zero that depends on all checks so far."""
        total, *others = self.checks or [self.integers(0)]
        for check in others:
            total = self("Add", total, check)
        return total

    def give(self, x: Wire, name: str | None = None, shape: Shape | None = None) -> None:
        """Each output needs an operator of its own, in its own graph."""
        result = Wire(name or self.names.unique("result"), x.dtype, x.shape if shape is None else shape)
        self.operators.append(Operator("Identity", [x.name], [result.name], {}))
        self.outputs.append(result)

    def prune(self) -> set[str]:
        """Drops what no output needs, and gives the names that are used."""
        live, kept = {x.name for x in self.outputs}, []
        for operator in reversed(self.operators):
            if not live.isdisjoint(operator.outputs):
                live.update(operator.inputs, *[inner.prune() for inner in operator.graphs()])
                kept.append(operator)
        self.operators = kept[::-1]
        self.initializers = {name: array for name, array in self.initializers.items() if name in live}
        return live

    def arrays(self) -> Iterator[Array]:
        yield from self.initializers.values()
        for operator in self.operators:
            for inner in operator.graphs():
                yield from inner.arrays()
