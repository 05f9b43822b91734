"""The rule of an elementwise op that has none: its body, differentiated as `at.function` reads it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from autotape.core.op import Attributes, Op, Rule
from autotape.core.tensor import Tensor
from autotape.core.tree import flatten
from autotape.errors import GradientError, TraceError
from autotape.graph.marks import Marks, chosen, spread
from autotape.ops.numpy.shapes import broadcast_arrays, concatenate
from autotape.transforms.function import Function
from autotape.transforms.opaque import TENSORS
from autotape.transforms.vmap import vmap

# Eager code pads its arrays to a power of two, so that few lengths are compiled.
_LEAST_LENGTH = 64
_UNITS: dict[str, tuple[complex, ...]] = {"f": (1,), "c": (1, 1j)}


def derived_rule(op: Op, is_current: Callable[[], bool]) -> Rule:
    """`is_current` says whether all that the body reads is as it was when the op ran."""
    assert op.body
    # As numba's, the body gives NaN where Python would raise.
    body = numba.njit(getattr(op.body, "py_func", op.body))
    compiled = functools.cache(lambda *_: Function(_slopes))

    def rule(g: Any, **named: Any) -> list[Tensor | None]:
        if not is_current():
            raise GradientError(
                f"something that the op {op.name!r} reads has changed since it ran, so its body no longer "
                "gives its gradient. Take the gradient first, or pass what changes as an input."
            )
        inputs, wanted = flatten([named[name] for name in op.inputs])[0], named["wanted"]
        attributes = {name: named[name] for name in op.attributes}
        whole, upstreams = broadcast_arrays(*inputs), flatten(g)[0]
        size, shape = whole[0].size, whole[0].shape
        if not size:
            return spread([x.copy() for x in chosen(whole, wanted)], wanted)
        columns = [x.reshape(-1) for x in whole]
        if all(type(x._data) is np.ndarray for x in columns):
            columns = _padded(columns, max(_LEAST_LENGTH, 1 << (size - 1).bit_length()))
        dtypes = tuple([u.dtype for u in upstreams])
        try:
            function = compiled(columns[0].shape, wanted, *[x.dtype for x in columns])
            slopes = function(body, wanted, attributes, dtypes, *columns)
        except TraceError as error:
            raise GradientError(
                f"the op {op.name!r} has no gradient, and its body cannot be differentiated: {error} "
                f"Register a rule with at.register_gradient({op.name!r})."
            ) from error
        # The product is taken here, where the sweep sees a zero upstream meet a pole.
        weights = [upstreams[i].imag if unit.imag else upstreams[i].real for i, unit in _units(dtypes)]
        terms = [[w * x[:size].reshape(shape) for x in row] for w, row in zip(weights, slopes, strict=True)]
        return spread([sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)], wanted)

    return Rule(rule, (*op.inputs, *op.attributes, "wanted"), None, True, False, is_derived=True)


def _padded(columns: Sequence[Tensor], length: int) -> list[Tensor]:
    """With repeats of the last element, which the body is known to take."""
    extra = length - len(columns[0])
    return [concatenate([x, np.broadcast_to(x[-1:], extra)]) if extra else x for x in columns]


def _units(dtypes: Sequence[np.dtype[Any]]) -> list[tuple[int, complex]]:
    """The position of each floating-point result with 1, and of a complex one also with i."""
    return [(i, unit) for i, dtype in enumerate(dtypes) for unit in _UNITS.get(dtype.kind, ())]


def _slopes(
    body: Callable[..., Any],
    wanted: Marks,
    attributes: Attributes,
    dtypes: Sequence[np.dtype[Any]],
    *inputs: Tensor,
) -> list[Sequence[Tensor]]:
    """The gradients under each of the `_units` as the upstream."""

    def gradients(position: int, unit: complex) -> Sequence[Tensor]:
        def result(*xs: Tensor) -> list[Tensor]:
            return [
                flatten(vmap(functools.partial(body, **attributes))(*xs))[0][position].astype(
                    dtypes[position]
                )
            ]

        return TENSORS.vjp(result, inputs, wanted)[1]([np.full(inputs[0].shape, unit, dtypes[position])])

    return [gradients(*pair) for pair in _units(dtypes)]
