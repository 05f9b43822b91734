"""The shapes and dtypes of an op's results, worked out from those of its inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.convert import broadcast_shapes
from autotape.core.registry import Attributes, Family, Op, Shape, Spec
from autotape.core.shard_axis import shard_axis
from autotape.core.sizes import is_parallel, joined, local, on, replicas_of, uneven_in


def infer(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Spec | list[Spec]:
    """A Spec, or a list of them for an op that returns a tuple. Raises what the op would for bad shapes."""
    replicas = replicas_of(*[x.shape for x in inputs])
    if replicas is None:
        found = _infer(op, inputs, attributes)
        # An attribute may be the shape of a parallel tensor.
        return Spec(on(None, found[0]), found[1]) if type(found) is Spec and is_parallel(found) else found
    if op.placement:
        found = _infer(op, inputs, attributes)
        marks = op.placement(list(map(is_parallel, inputs)), **attributes)
    else:
        found = _on_each(op, inputs, attributes, replicas)
        marks = [True] * len(found)
    several = type(found) is not Spec
    pairs: Any = zip(found if several else [found], marks, strict=False)
    shapes = [x.shape for x in inputs]
    specs = [
        Spec(
            on(replicas if mark else None, spec.shape, shard_axis(op, shapes, attributes, spec.shape)),
            spec.dtype,
        )
        for spec, mark in pairs
    ]
    return specs if several else specs[0]


def _on_each(op: Op, inputs: Sequence[Any], attributes: Attributes, replicas: Any) -> Any:
    versions: dict[str, Any] = {}
    found = []
    is_even = not uneven_in([*[x.shape for x in inputs], *attributes.values()])
    for replica in range(1 if is_even else replicas.count):
        specs, options = [Spec(local(x.shape, replica), x.dtype) for x in inputs], local(attributes, replica)
        if (key := repr((specs, options))) not in versions:
            versions[key] = _infer(op, specs, options)
        found.append(versions[key])

    def one(specs: Sequence[Any]) -> Spec:
        return Spec(joined([spec.shape for spec in specs], replicas), specs[0].dtype)

    return one(found) if type(found[0]) is Spec else list(map(one, zip(*found, strict=True)))


def _infer(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Any:
    if op.infer is not None:
        return op.infer(*[Spec(x.shape, x.dtype) for x in inputs], **attributes)
    shapes = [x.shape for x in inputs]
    if op.family is Family.ELEMENTWISE:
        shape = broadcast_shapes(*shapes)
        if attributes or op.body:
            return _probe(op, inputs, [(1,)] * len(inputs), attributes, shape)
        return Spec(shape, _result_dtype(op.compute, *[x.dtype for x in inputs]))
    if op.family in (Family.REDUCTION, Family.ALONG_AXIS):
        (shape,) = shapes
        result = reduced_shape(shape, **attributes) if op.family is Family.REDUCTION else shape
        return _probe(op, inputs, [tuple(min(size, 1) for size in shape)], attributes, result)
    return _probe(op, inputs, shapes, attributes, None)


@functools.cache
def _result_dtype(compute: Any, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return compute(*[np.ones(1, dtype) for dtype in dtypes]).dtype


def reduced_shape(shape: Shape, axis: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if i in axis else size for i, size in enumerate(shape)])
    return tuple([size for i, size in enumerate(shape) if i not in axis])


def _probe(
    op: Op, inputs: Sequence[Any], shapes: list[Shape], attributes: Attributes, shape: Shape | None
) -> Spec | list[Spec]:
    """Run the op on ones of `shapes`, and give its results `shape` if that is known."""
    ones = [np.broadcast_to(np.ones((), x.dtype), s) for x, s in zip(inputs, shapes, strict=True)]
    with np.errstate(all="ignore"):
        result = op.compute(*ones, **attributes)
    parts = result if isinstance(result, tuple) else (result,)
    specs = [Spec(part.shape if shape is None else shape, part.dtype) for part in parts]
    return specs if isinstance(result, tuple) else specs[0]
