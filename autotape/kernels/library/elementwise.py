"""Elementwise kernels for eager execution: a short program, run over broadcast arrays of any shape."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.kernels import Array, Dtype
from autotape.kernels.runtime import pool
from autotape.kernels.runtime.building import BUILDING
from autotape.kernels.runtime.launchers import ByLayout, Function, Output, launcher
from autotape.kernels.runtime.native.tables import LOOPS
from autotape.kernels.runtime.shortcut import Shortcut


class Instruction(NamedTuple):
    name: str  # a formula, or "constant"
    arguments: tuple[int, ...]  # numbered through the inputs and then the steps
    dtype: Dtype
    number: Any = None


class Map(NamedTuple):
    inputs: tuple[Dtype, ...]
    steps: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def output_dtypes(self) -> list[Dtype]:
        dtypes = [*self.inputs, *(step.dtype for step in self.steps)]
        return [dtypes[output] for output in self.outputs]

    def _cycles(self) -> float:
        """About how long an element takes."""
        formulas = _formulas().FORMULAS
        work = sum(formulas[step.name].cost for step in self.steps if step.arguments)
        dtypes = [*self.inputs, *self.output_dtypes()]
        return (work + 4 * len(dtypes)) * max(dtype.itemsize for dtype in dtypes) / 64

    def launcher(self, arrays: Sequence[Array], shortcut: Shortcut | None = None) -> Function | None:
        """A function that runs the program on arrays laid out as these are, or None for too many axes."""
        shape = np.broadcast_shapes(*[array.shape for array in arrays])
        steps = [_element_strides(array, shape) for array in arrays]
        # The outputs follow the memory order of the first input that spans every axis, as NumPy's do.
        model = next(
            (s for s in steps if all(step or size == 1 for step, size in zip(s, shape, strict=True))), None
        )
        order = sorted(range(len(shape)), key=lambda axis: -abs(model[axis]) if model else axis)
        loops = merged_loops([(shape[axis], [s[axis] for s in steps]) for axis in order if shape[axis] != 1])
        if len(loops) > LOOPS:
            return None
        loops = [(1, [1] * len(arrays))] * (LOOPS - len(loops)) + loops
        inner_strides = tuple(step if step in (0, 1) else None for step in loops[-1][1])
        address = _kernel(repr(self), self, inner_strides)

        extents = [extent for extent, _ in loops]
        split = next((axis for axis, extent in enumerate(extents) if extent >= 16), int(np.argmax(extents)))
        chunks = pool.chunks_for(self._cycles() * math.prod(extents[:-1]) * (extents[-1] + 8), extents[split])
        share = -(-extents[split] // max(chunks, 1))
        if split == LOOPS - 1:
            share += -share % 64  # whole cache lines
        plan = np.array(
            [split, share, *extents, *[step for _, strides in loops for step in strides]], np.int64
        )
        dtypes = self.output_dtypes()
        if shortcut and not chunks and all(extent == 1 for extent, _ in loops[:-1]):
            shortcut.add(address, self.inputs, inner_strides, dtypes, pool.BRIEF / self._cycles())
        strides = [math.prod(shape[i] for i in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
        is_permuted = sorted(long := [axis for axis in order if shape[axis] != 1]) != long
        outputs = [Output(shape, d, [s * d.itemsize for s in strides if is_permuted]) for d in dtypes]
        return launcher(address, chunks, [plan], outputs, range(len(arrays)))


def dispatcher(map_for: Callable[[tuple[Dtype, ...]], Map | None]) -> Function:
    """A function of arrays that gives the outputs of the map for their dtypes, or None if there is none."""
    map_for, shortcut = functools.cache(map_for), Shortcut()

    @ByLayout
    def launches(*arrays: Array) -> Function:
        are_arrays = all(type(array) is np.ndarray for array in arrays)
        program = map_for(tuple([array.dtype for array in arrays])) if are_arrays else None
        return (program and program.launcher(arrays, shortcut)) or _nothing

    return shortcut.around(launches.start())


def _nothing(*_: Any) -> None:
    return None


def single(name: str, plain: Callable[..., Any], if_slow: bool = False) -> Callable[..., Any]:
    """The op `name` through a kernel where there is a vectorised one, and otherwise through `plain`."""

    def map_for(dtypes: tuple[Dtype, ...]) -> Map | None:
        with np.errstate(all="ignore"):
            result = plain(*[np.ones(1, dtype) for dtype in dtypes]).dtype
        if not has_formula(name, dtypes, result) or (_formulas().FORMULAS[name].cost >= 100 and not if_slow):
            return None
        return Map(dtypes, (Instruction(name, tuple(range(len(dtypes))), result),), (len(dtypes),))

    kernel: Any = None

    def call(*arrays: Array) -> Any:
        nonlocal kernel
        kernel = kernel or dispatcher(map_for)
        outputs = kernel(*arrays)
        return outputs[0] if outputs else plain(*arrays)

    return call


def has_formula(name: str, inputs: Sequence[Dtype], result: Dtype) -> bool:
    return _formulas().has_formula(name, inputs, result)


def _formulas() -> Any:
    with BUILDING:
        from autotape.kernels.codegen import formulas

    return formulas


def _element_strides(array: Array, shape: tuple[int, ...]) -> list[int]:
    own = [
        0 if size == 1 else step // array.itemsize
        for size, step in zip(array.shape, array.strides, strict=True)
    ]
    return [0] * (len(shape) - array.ndim) + own


def merged_loops(loops: list[tuple[int, list[int]]]) -> list[tuple[int, list[int]]]:
    """Neighbouring loops become one where every array steps through them evenly."""
    merged = loops[:1]
    for extent, strides in loops[1:]:
        if merged[-1][1] == [step * extent for step in strides]:
            merged[-1] = (merged[-1][0] * extent, strides)
        else:
            merged.append((extent, strides))
    return merged


@functools.cache
def _kernel(description: str, program: Map, inner_strides: tuple[int | None, ...]) -> int:
    """`description` tells programs apart that differ only in the sign of a zero."""
    from autotape.kernels.codegen import elementwise_loop

    return pool.kernel(
        f"{description} {inner_strides}", lambda: elementwise_loop.source(*program, inner_strides, LOOPS)
    )[0]
