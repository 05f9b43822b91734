"""An elementwise op with no formula for its dtypes runs as the loop of its ufunc, which needs no Python."""

import functools
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import run
from autotape.core.op import Family, Inputs, Op
from autotape.core.tensor import Spec, Tensor
from autotape.graph.shape_rules import infer
from autotape.kernels.codegen.formulas import has_formula
from autotape.kernels.library.ufunc_loops import Operand, loop_of, planned
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.shapes import broadcast_shapes

_CYCLES = 100  # for an element


def as_library_loop(op: Op, inputs: Inputs) -> Tensor | None:
    if op.ufunc is None or not all(x.size and x.dtype.char not in "egG" for x in inputs):
        return None
    result, dtypes = infer(op, inputs, {}), [x.dtype for x in inputs]
    assert isinstance(result, Spec)
    if result.dtype.char not in "fdFD" or has_formula(op.formula or "", dtypes, result.dtype):
        return None
    *wanted, made = op.ufunc.resolve_dtypes((*dtypes, None))
    if made != result.dtype or not loop_of(op.ufunc, [*wanted, made]):
        return None
    given = [cast(x, dtype) for x, dtype in zip(inputs, wanted, strict=True)]
    return run(
        _as_one_step(op.op, made),
        tuple([x if x.size == 1 else broadcast_to(x, result.shape) for x in given]),
        {},
    )


@functools.cache
def _as_one_step(op: Op, dtype: np.dtype[Any]) -> Op:
    def spec(*inputs: Spec) -> Spec:
        return Spec(broadcast_shapes(*[x.shape for x in inputs]), dtype)

    def native(*inputs: Tensor) -> Any:
        assert op.ufunc is not None
        operands = [Operand(i, x.dtype, x.dtype.itemsize * (x.size > 1)) for i, x in enumerate(inputs, 1)]
        operands.append(Operand(0, dtype, dtype.itemsize))
        return functools.partial(
            planned, op.ufunc, operands, max(x.size for x in inputs), _CYCLES, in_parallel=True
        )

    return Op(op.name, op.compute, Family.OPAQUE, op.inputs, shape_rule=spec, native=native)
