"""Jacobians and Hessians: a pullback or its transpose, batched over a basis in chunks."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import is_tracing, run
from autotape.core.op import ZERO_SLOPE, Family, Op
from autotape.core.placement import is_placed
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten
from autotape.diagnosis.nans import check_tangents
from autotape.errors import ArgumentError, GradientError, ReplicaError, UnsupportedError
from autotape.forward.linearity import NotLinear
from autotape.forward.sparsity import is_worth_writing_out
from autotape.forward.sweep import Pushforward
from autotape.frontend.state.session import invoke
from autotape.graph.marks import chosen, spread
from autotape.ops.numpy.creation import zeros, zeros_like
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.tape.query import target_leaves
from autotape.tape.tape import Pullback, Tape
from autotape.transforms.basis import on_basis
from autotape.transforms.boundary import fresh, is_differentiable, tensors_of, to_arrays, wants_arrays
from autotape.transforms.function import function
from autotape.transforms.reverse import (
    Argnums,
    differentiable_arguments,
    grad,
    positions_of,
    record_call,
    split_aux,
    with_arguments,
)
from autotape.transforms.sparse_jacobian import sparse_slopes

Choice = Callable[[int, int], bool]  # whether forward mode serves so many columns and rows


def jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, sparse: bool = False
) -> Callable[..., Any]:
    """A function that gives the derivative of each element of `f(...)` by each element of an argument.

    The result's axes come first. For trees, each leaf of the result holds a tree like the argument.
    With `sparse` it is compiled, and gives one `csr_array` over the flattened result and argument.
    """
    if sparse:
        return function(_sparse_jacobian(f, argnums, has_aux))
    return _jacobian(f, argnums, has_aux, operator.lt)


def hessian(f: Callable[..., Any], argnums: Argnums = 0, *, sparse: bool = False) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f`: the Jacobian of its Jacobian.

    With `sparse`, `f` returns a scalar, and the result is as `jacobian` gives it.
    """
    if sparse:
        return jacobian(grad(f, argnums), argnums, sparse=True)
    return _jacobian(jacobian(f, argnums), argnums, False, operator.le)


def _joined(leaves: Sequence[Tensor], what: str) -> Tensor:
    if any(x.dtype.kind == "c" or is_placed(x) for x in leaves):
        raise UnsupportedError(
            f"sparse=True needs {what} that is real and not parallel. Split it into parts."
        )
    return leaves[0].reshape(-1) if len(leaves) == 1 else concatenate([x.reshape(-1) for x in leaves])


def _sparse_jacobian(f: Callable[..., Any], argnums: Argnums, has_aux: bool) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        positions, extras = positions_of(argnums, len(args)), list[Any]()
        leaves, structure = flatten(differentiable_arguments(args, positions))
        edges = itertools.pairwise(itertools.accumulate([x.size for x in leaves], initial=0))

        def call(vector: Tensor) -> Tensor:
            parts = [
                cast(vector[a:b], x.dtype).reshape(x.shape) for x, (a, b) in zip(leaves, edges, strict=True)
            ]
            trees: Any = structure.unflatten(parts)
            result = invoke(f, *with_arguments(args, positions, trees), **kwargs)
            if has_aux:
                result, extras[:] = split_aux(result)[0], result[1:]
            return _joined(tensors_of(result, "the result")[0], "a result")

        tape, (x,), (y,), _ = record_call(call, [fresh(_joined(leaves, "an argument"))])
        slopes = sparse_slopes(tape, x, y, only_if_it_pays=False)
        return (slopes, *extras) if has_aux else slopes

    return derivative


def value_and_slopes(
    f: Callable[[Tensor], Tensor], x: Tensor, may_be_dense: bool = True
) -> tuple[Tensor, Any]:
    """For real vectors. The Jacobian is a sparse array if that pays, and otherwise a tensor or None."""
    tape, (x,), (y,), _ = record_call(f, [fresh(x)])
    with contextlib.suppress(NotLinear):
        if (slopes := sparse_slopes(tape, x, y, only_if_it_pays=True)) is not None or not may_be_dense:
            return y, slopes
    with tape._pullbacks([y], [x], "zero") as pullback:
        return y, _blocks(tape, pullback, [y], [x], 0, operator.le)[0][0] if may_be_dense else None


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
        tape._note_results(outputs, [block for row in blocks for block in row])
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
            found = on_basis(forward, sources, widest, shared, one_by_one=is_sparse)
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

    rows = spread(on_basis(backward, chosen(outputs, varies), widest, shared), varies)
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
