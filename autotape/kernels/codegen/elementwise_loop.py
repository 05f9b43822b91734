"""Writes the loops of an eager elementwise kernel. Shapes and strides arrive in a plan at run time."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import INT64, Code, Lanes, new_module
from autotape.kernels.codegen.formulas import apply_formula
from autotape.kernels.codegen.host import cpu


def source(
    inputs: Sequence[Dtype],
    steps: Sequence[Any],
    outputs: Sequence[int],
    inner_strides: Sequence[int | None],
    depth: int,
) -> list[str]:
    """The arguments are the plan, the outputs and the inputs. The plan gives inner strides of None."""
    code, block, chunk = Code.entry(module := new_module(), "entry")
    dtypes = [*inputs, *(step.dtype for step in steps)]
    width = cpu().lanes(max(4, *(dtype.itemsize for dtype in dtypes)))
    plan = code.pointer(block[0], INT64)
    targets = [code.pointer(block[1 + i], dtypes[output]) for i, output in enumerate(outputs)]
    places = [code.pointer(block[1 + len(outputs) + i], dtype) for i, dtype in enumerate(inputs)]
    extents = [plan[2 + axis] for axis in range(depth)]
    strides = [
        [plan[2 + depth + axis * len(inputs) + i] for i in range(len(inputs))] for axis in range(depth)
    ]
    bounds = []
    for axis, extent in enumerate(extents):
        is_split, start = plan[0] == axis, (chunk * plan[1]).at_most(extent)
        bounds.append((is_split.select(start, 0), is_split.select((start + plan[1]).at_most(extent), extent)))

    with ExitStack() as loops:
        row = code.integer(0)
        for axis in range(depth - 1):
            index = loops.enter_context(code.loop(*bounds[axis]))
            places = [place + index * stride for place, stride in zip(places, strides[axis], strict=True)]
            row = (row + index) * extents[axis + 1]
        with code.when(extents[-1] > 0):
            fixed = [
                p.load() if stride == 0 else None for p, stride in zip(places, inner_strides, strict=True)
            ]

            def body(position: Lanes, mask: Lanes | None) -> None:
                values: list[Any] = list(fixed)
                for i, place in enumerate(places):
                    if inner_strides[i] == 1:
                        (place + position).fetch_ahead()
                        values[i] = (place + position).load(width, mask)
                    elif inner_strides[i] is None:
                        step = strides[-1][i]
                        values[i] = (place + position * step).gather(code.ramp(width) * step, mask)
                for name, arguments, dtype, number in steps:
                    given = [values[argument] for argument in arguments]
                    values.append(
                        apply_formula(name, given, dtype) if given else code.constant(number, dtype)
                    )
                for target, output in zip(targets, outputs, strict=True):
                    (target + (row + position)).fetch_ahead()
                    (target + (row + position)).store(values[output].spread(width), mask)

            code.vector_loop(*bounds[-1], width, body)
    code.finish()
    return [str(module)]
