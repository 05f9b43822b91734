"""Jacobians and Hessians: a pullback or its transpose, batched over a basis in chunks."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.vmap_axis import VmapAxis
from autotape.core.convert import cast
from autotape.core.dispatch import is_tracing, run
from autotape.core.op import ZERO_SLOPE, Family, Op
from autotape.core.placement import is_placed
from autotape.core.tensor import Array, Shape, Tensor, wrap
from autotape.core.tree import flatten
from autotape.diagnosis.nans import check_tangents
from autotape.errors import ArgumentError, GradientError, ReplicaError, TraceError
from autotape.forward.linearity import NotLinear
from autotape.forward.sparsity import is_worth_writing_out
from autotape.forward.sweep import Pushforward
from autotape.frontend.state.session import invoke
from autotape.graph.marks import chosen, spread
from autotape.ops.numpy.creation import zeros, zeros_like
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.ops.numpy.shapes import broadcast_to, moveaxis, stack
from autotape.tape.query import target_leaves
from autotape.tape.tape import Pullback, Tape
from autotape.transforms.boundary import fresh, is_differentiable, to_arrays, wants_arrays
from autotape.transforms.control_flow import scan
from autotape.transforms.reverse import (
    Argnums,
    differentiable_arguments,
    positions_of,
    record_call,
    split_aux,
    with_arguments,
)

Choice = Callable[[int, int], bool]  # whether forward mode serves so many columns and rows
Linear = Callable[[Sequence[Any]], Sequence[Tensor]]
# A chunk of the basis makes no intermediate result of more elements than this, unless it is a single vector.
_CHUNK_ELEMENTS = 2**21


def jacobian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the derivative of each element of `f(...)` by each element of an argument.

    The result's axes come first. For trees, each leaf of the result holds a tree like the argument.
    """
    return _jacobian(f, argnums, has_aux, operator.lt)


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    return _jacobian(jacobian(f, argnums), argnums, False, operator.le)


def _jacobian(
    f: Callable[..., Any], argnums: Argnums, has_aux: bool, goes_forward: Choice
) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        positions, extras = positions_of(argnums, len(args)), list[Any]()
        trees = differentiable_arguments(args, positions)

        def call(*trees: Any) -> Any:
            result = invoke(f, *with_arguments(args, positions, trees), **kwargs)
            if has_aux:
                result, extras[:] = split_aux(result)[0], result[1:]
            return result

        tape, sources, outputs, structure = record_call(call, trees)
        inner = flatten(tuple(trees) if isinstance(argnums, Sequence) else trees[0])[1]
        with tape._pullbacks(outputs, sources, "zero") as pullback:
            blocks = _blocks(tape, pullback, outputs, sources, 0, goes_forward)
        result: Any = structure.unflatten(map(inner.unflatten, blocks))
        result = (result, *extras) if has_aux else result
        return to_arrays(result) if wants_arrays(flatten((args, kwargs))[0]) else result

    return derivative


def _blocks(
    tape: Tape,
    pullback: Pullback,
    outputs: Sequence[Tensor],
    sources: Sequence[Tensor],
    shared: int = 0,
    goes_forward: Choice = operator.lt,
) -> list[list[Tensor]]:
    """The Jacobian of each output by each source. The first `shared` axes of both are one batch."""
    work = tape._workload()
    if any(map(is_placed, outputs)) and (work.has_collective or not all(map(is_placed, sources))):
        raise ReplicaError(
            "a Jacobian of a parallel result is one for each replica, so the sources must be parallel, and "
            "the replicas must not meet on the way. Combine the result with device.sum or device.unpack, "
            "or give each replica its own source with device.pack."
        )
    if any(y.dtype.kind == "c" for y in outputs) and any(x.dtype.kind == "c" for x in sources):
        raise GradientError(
            "a function from complex to complex values has no single Jacobian, unless it is holomorphic. "
            "Split the argument or the result into its real and imaginary parts, or use at.jvp."
        )
    widest = max([work.widest, *[x.size for x in (*outputs, *sources)]])
    rows = sum(y.size * (1 + (y.dtype.kind == "c")) for y in outputs if is_differentiable(y.dtype))
    columns = sum(x.size for x in sources)
    if (
        rows > 1
        and goes_forward(columns, rows)
        and all(x.dtype.kind == "f" and not is_placed(x) for x in sources)
    ):
        with contextlib.suppress(NotLinear):
            forward = Pushforward(tape._record.entries, sources, outputs)
            is_sparse = is_tracing() and not shared and is_worth_writing_out(forward.steps, sources)
            found = _on_basis(forward, sources, widest, shared, one_by_one=is_sparse)
            check_tangents(flatten(found)[0])
            return [
                [_shaped(column[i], y, x, -1, shared) for x, column in zip(sources, found, strict=True)]
                for i, y in enumerate(outputs)
            ]
    real = _by_rows(pullback, outputs, sources, widest, shared, 1)
    if all(y.dtype.kind != "c" for y in outputs):
        return real
    imaginary = _by_rows(pullback, outputs, sources, widest, shared, 1j)
    return [
        [a + 1j * b for a, b in zip(first, second, strict=True)] if y.dtype.kind == "c" else first
        for y, first, second in zip(outputs, real, imaginary, strict=True)
    ]


def _by_rows(
    pullback: Pullback,
    outputs: Sequence[Tensor],
    sources: Sequence[Tensor],
    widest: int,
    shared: int,
    unit: complex,
) -> list[list[Tensor]]:
    """Of a complex output, `unit` chooses the real or the imaginary part."""
    varies = [is_differentiable(y.dtype) for y in outputs]

    def backward(upstreams: Sequence[Tensor]) -> list[Tensor]:
        found = pullback(spread([g * unit if g.dtype.kind == "c" else g for g in upstreams], varies))
        return [zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)]

    rows = spread(_on_basis(backward, chosen(outputs, varies), widest, shared), varies)
    return [
        [zeros(y.shape + x.shape[shared:], x.dtype) for x in sources]
        if row is None
        else [_shaped(block, y, x, shared, shared) for x, block in zip(sources, row, strict=True)]
        for y, row in zip(outputs, rows, strict=True)
    ]


def _shaped(block: Tensor, y: Tensor, x: Tensor, place: int, shared: int) -> Tensor:
    """`place` is where the axis of the basis belongs."""
    moved = moveaxis(block, 0, place) if block.shape[0] > 1 else block
    dtype = np.result_type(x.dtype, np.complex64) if block.dtype.kind == "c" else x.dtype
    return fresh(cast(moved.reshape(y.shape + x.shape[shared:]), dtype))


def _on_basis(
    linear: Linear, space: Sequence[Tensor], widest: int, shared: int, one_by_one: bool = False
) -> list[list[Tensor]]:
    """For each tensor of `space`, the results of `linear` on its unit vectors, along a first axis."""
    shapes: list[Shape] = [x.shape[shared:] for x in space]
    edges = list(itertools.accumulate([int(np.prod(shape)) for shape in shapes], initial=0))
    total = edges[-1]

    def on_unit(position: Any) -> Sequence[Tensor]:
        units = [
            cast(position == wrap(np.arange(start, stop).reshape(shape)), x.dtype)
            for x, shape, (start, stop) in zip(space, shapes, itertools.pairwise(edges), strict=True)
        ]
        return linear(
            [broadcast_to(unit, x.shape) if shared else unit for unit, x in zip(units, space, strict=True)]
        )

    def on_units(positions: Tensor) -> list[Tensor]:
        batch = VmapAxis(len(positions), draws_differ=False)
        return list(map(batch.whole, batch.call(on_unit, batch.example(positions))))

    chunks = -(-total // max(_CHUNK_ELEMENTS // max(widest, 1), 1))
    try:
        if total == 1:
            results = [result[None] for result in on_unit(0)]
        elif one_by_one:
            parts = zip(*map(on_unit, range(total)), strict=True)
            results = [moveaxis(stack(columns, -1), -1, 0) for columns in parts]
        elif chunks <= 1:
            results = on_units(wrap(np.arange(total)))
        else:
            size = -(-total // chunks)
            stacked = scan(
                lambda _, p: (None, on_units(p)), None, np.arange(chunks * size).reshape(chunks, size)
            )[1]
            results = [result.reshape((chunks * size, *result.shape[2:])) for result in stacked]
    except TraceError:  # a user's rule needs the values of its upstream
        if is_tracing():
            raise
        results = list(map(stack, zip(*map(on_unit, range(total)), strict=True)))
    return [[result[start:stop] for result in results] for start, stop in itertools.pairwise(edges)]


def tape_jacobian(tape: Tape, target: Any, sources: Any, mode: str) -> Any:
    outer, (leaves, inner) = flatten(target)[1], flatten(sources)
    outputs = tape._as_recorded(target_leaves(target)[0])
    with tape._pullbacks(outer.unflatten(outputs), sources, mode) as pullback:
        connected = tape._connected(outputs, leaves) if mode == "none" else [True] * len(leaves)
        blocks = _blocks(tape, pullback, outputs, leaves)
    tape._note_results(outputs, flatten(blocks)[0])
    return outer.unflatten(
        inner.unflatten([b if c else None for b, c in zip(row, connected, strict=True)]) for row in blocks
    )


def tape_batch_jacobian(tape: Tape, target: Tensor, source: Tensor, mode: str) -> Tensor | None:
    shapes = [getattr(x, "shape", None) for x in (target, source)]
    if not all(shapes) or target.shape[0] != source.shape[0]:
        raise ArgumentError(
            "batch_jacobian takes two tensors whose first axis is the same batch, but the target has shape "
            f"{shapes[0]} and the source {shapes[1]}"
        )
    (target,) = tape._as_recorded([target])
    with tape._pullbacks(target, source, mode) as pullback:
        if mode == "none" and not tape._connected([target], [source])[0]:
            return None
        ((block,),) = _blocks(tape, pullback, [target], [source], shared=1)
        if is_differentiable(target.dtype) and is_differentiable(source.dtype):
            block = block * _require_independent(pullback, target, source)  # so that a trace keeps the check
    tape._note_results([target], [block])
    return block


def _require_independent(pullback: Pullback, target: Tensor, source: Tensor) -> Tensor:
    """True, as a tensor. For independent examples, scaling one upstream scales its gradient alone."""
    upstream = np.random.default_rng(0).uniform(1, 2, target.shape).astype(target.dtype)
    rows = np.arange(len(target))

    def scaled(x: Any, factors: Any) -> Any:
        return x * factors.astype(x.dtype).reshape((-1,) + (1,) * (x.ndim - 1))

    def gradient(factors: Any) -> Tensor:
        (g,) = pullback([wrap(scaled(upstream, factors))])
        return stop_gradient_op(zeros_like(source) if g is None else g)

    factors = (-1.0) ** rows * 2.0 ** (rows % 7 - 3)  # exact in floating point
    found, expected = gradient(factors), scaled(gradient(rows >= 0), factors)
    mixed = (abs(found - expected) > 1e-3 * abs(expected) + np.finfo(source.dtype).tiny * 2**10).any()
    if type(mixed._data) is np.ndarray and mixed._data:
        # A rule that clips fails that test too. But no rule lets a zero upstream give a gradient.
        halves = [rows >> bit & 1 == side for bit in range(len(target).bit_length()) for side in (0, 1)]
        mixed = wrap(np.array(any((abs(gradient(half)._data[~half]) > 0).any() for half in halves)))
    return run(_UNMIXED, (mixed,), {})


def _unmixed(mixed: Array) -> Any:
    if mixed.any():
        raise GradientError(
            "batch_jacobian needs each example of the target to depend on its own row of the source alone, "
            "but here the examples are mixed, as by a mean over the batch. Use tape.jacobian."
        )
    return ~mixed


_UNMIXED = Op("unmixed", _unmixed, Family.STACKED, ("mixed",), shape_rule=lambda x: x, gradient=ZERO_SLOPE)
