"""Folds arithmetic on sizes that vary, like that on constants. It is then done once for each shape."""

import math
from typing import Any

import numpy as np

from autotape.core.op import Attributes, Family, Inputs, Op
from autotape.core.primitives import ASTYPE, COUNT
from autotape.core.tensor import Spec, Tensor, wrap
from autotape.graph.shape_rules import infer
from autotape.sizes.symbolic import formula


def as_formula(simplifier: Any, op: Op, inputs: Inputs, attributes: Attributes) -> Tensor | None:
    """A truth becomes a constant, under a guard."""
    if op.family is not Family.ELEMENTWISE or not op.is_built_in or op.may_raise or op.must_run:
        return None
    numbers = [_number(simplifier, x) for x in inputs]
    if any(x is None for x in numbers):
        return None
    spec = infer(op, inputs, attributes)
    if not isinstance(spec, Spec) or spec.dtype.name not in ("bool", "int32", "int64", "float32", "float64"):
        return None
    typed = tuple(zip(numbers, [x.dtype for x in inputs], strict=True))
    number = formula(_computed, op.op, typed, tuple(attributes.items()))
    if spec.dtype.kind == "b":
        return wrap(np.array(bool(number)))
    wide = np.dtype(np.int64 if spec.dtype.kind == "i" else np.float64)
    result = simplifier.apply(COUNT, (), {"start": number, "shape": (), "dtype": wide})
    result = result if wide == spec.dtype else simplifier.emit(ASTYPE, (result,), {"dtype": spec.dtype})
    if type(result._data) is not np.ndarray:
        simplifier.formulas[result._data] = number
    return result


def is_ordinary(simplifier: Any, x: Tensor) -> bool:
    """Whether it is one number, which is neither zero nor infinite nor NaN."""
    return (number := _number(simplifier, x)) is not None and bool(formula(_is_ordinary, number))


def _is_ordinary(number: float) -> bool:
    return 0 < abs(number) < math.inf


def _number(simplifier: Any, x: Tensor) -> Any:
    if x.ndim or x.dtype.kind not in "biuf":
        return None
    return x._data.item() if type(x._data) is np.ndarray else simplifier.formulas.get(x._data)


def _computed(op: Op, inputs: Any, attributes: Any) -> Any:
    with np.errstate(all="ignore"):
        return op.compute(*[np.array(*pair) for pair in inputs], **dict(attributes)).item()
