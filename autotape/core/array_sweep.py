"""The sweep while nothing observes it. IDs then do not matter, and the totals are plain arrays."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from autotape.core.array_rules import rules_on_arrays
from autotape.core.record import Entries, Plan, as_entry
from autotape.core.registry import OPS, Shape
from autotape.core.rules import HALF, Piece, apply_rules, fitted, stretched_axes
from autotape.core.sweep import Sweep
from autotape.core.tensor import Array, Tensor, wrap
from autotape.kernels.probes import has_finite_factors
from autotape.kernels.reductions import reduce
from autotape.kernels.strided import transfer

_SMALL = 4096
_MOST_ROWS = 1024


class ArraySweep(Sweep):
    def __init__(self, sources: Collection[int], relevant: set[int] | None) -> None:
        super().__init__(sources, relevant, apply_rules)
        self._own: set[int] = set()  # the IDs whose totals nothing else refers to
        # For a matrix that many small products use, as in a recurrent layer: their inputs and upstreams.
        self._factors: dict[int, tuple[list[Array], list[Array]]] = {}

    def consume(self, entries: Entries) -> None:
        """This loop sets the pace of eager code, so the usual case is written out."""
        totals, held, factors, sources, own = self.totals, self.held, self._factors, self.sources, self._own
        is_narrowed, add_array = self.relevant is not None, self._add_array
        getitem, matmul = OPS["getitem"], OPS["matmul"]
        for fields in entries.drain():
            op, input_ids, output_id, recorded, _, attributes, specs, saved, out = fields
            if type(recorded) is str:
                continue
            plan = self.narrowed(as_entry(fields)) if is_narrowed else recorded
            if type(output_id) is tuple or output_id in held or output_id in factors:
                self.step(as_entry(fields), plan)
                continue
            g = totals.get(output_id) if output_id in sources else totals.pop(output_id, None)
            if g is None:
                continue
            own.discard(output_id)
            if op is getitem and plan.is_built_in:
                self._add_slice(input_ids[0], specs[0][0], attributes["index"], g)
                continue
            if op is matmul and input_ids[1] in totals and _is_better_put_off(specs, g.dtype, plan):
                self._put_off_product(input_ids, plan, g, *saved)
                continue
            kernel = plan.on_arrays if plan is recorded else None
            if kernel is None:
                key = (recorded, specs, *attributes.values())
                try:
                    kernel = plan.variants[key]
                except (KeyError, TypeError):
                    kernel = rules_on_arrays(as_entry(fields), plan, g, key)
            parts = kernel and (kernel(g, *saved) if out is None else kernel(g, *saved, out))
            if not parts:
                self.pass_on(as_entry(fields), plan, wrap(g))
                continue
            number = 0  # zip and enumerate both measure slower
            for position in plan.positions:
                part, (shape, dtype) = parts[number], specs[position]
                number += 1  # noqa: SIM113
                if part.shape != shape:
                    axes = stretched_axes(part.shape, shape)
                    part = reduce(np.add, part, axes, True).reshape(shape)
                if part.dtype is not dtype or dtype is HALF:
                    part = fitted(wrap(part), shape, dtype)._data
                if input_ids[position] in totals:
                    add_array(input_ids[position], part)
                else:
                    totals[input_ids[position]] = part
            g = part = parts = None

    def add(self, tensor_id: int, part: Tensor) -> None:
        self._add_array(tensor_id, part._data)

    def _add_array(self, tensor_id: int, part: Array) -> None:
        earlier = self.totals.get(tensor_id)
        if earlier is None:
            self.totals[tensor_id] = part
        elif tensor_id in self._own and part.size <= _SMALL:
            earlier += part
        elif tensor_id in self._own and earlier.dtype is part.dtype and _are_contiguous(earlier, part):
            transfer(earlier, part, adds=True)
        else:
            self.totals[tensor_id] = np.asarray(OPS["add"].compute(earlier, part))
            self._own.add(tensor_id)

    def _add_slice(self, tensor_id: int, shape: Shape, index: Any, g: Array) -> None:
        if tensor_id in self._own:
            transfer(self.totals[tensor_id][(*index, ...)], g, adds=True)
        elif math.prod(shape) <= max(8 * g.size, _SMALL):
            earlier = self.totals.get(tensor_id)
            self.totals[tensor_id] = total = np.zeros(shape, g.dtype) if earlier is None else earlier.copy()
            transfer(total[(*index, ...)], g, adds=earlier is not None)
            self._own.add(tensor_id)
        else:
            self.hold(tensor_id, shape, Piece(wrap(g), index))

    def _put_off_product(self, input_ids: Any, plan: Plan, g: Array, x: Array, y: Any = None) -> None:
        if plan.wanted[0]:
            part = OPS["matmul"].compute(g, y.T)
            self._add_array(input_ids[0], part if has_finite_factors(part) else _of_used_rows(y.T, g.T).T)
        inputs, upstreams = self._factors.setdefault(input_ids[1], ([], []))
        inputs.append(x)
        upstreams.append(g)
        if len(inputs) * len(x) >= _MOST_ROWS:
            self._add_products(input_ids[1])

    def _add_products(self, tensor_id: int) -> None:
        inputs, upstreams = map(np.concatenate, self._factors.pop(tensor_id))
        part = OPS["matmul"].compute(inputs.T, upstreams)
        self._add_array(tensor_id, part if has_finite_factors(part) else _of_used_rows(inputs, upstreams))

    def take(self, tensor_id: int) -> Tensor | None:
        if tensor_id in self._factors:
            self._add_products(tensor_id)
        self._own.discard(tensor_id)
        total = self.totals.pop(tensor_id, None)
        return None if total is None else wrap(total)


def _of_used_rows(x: Array, upstream: Array) -> Array:
    """`x.T @ upstream`, without the rows whose upstream is zero."""
    used = upstream.any(1)
    return OPS["matmul"].compute(x[used].T, upstream[used])


def _are_contiguous(first: Array, second: Array) -> bool:
    return first.flags.c_contiguous and second.flags.c_contiguous


def _is_better_put_off(specs: Any, upstream: np.dtype[Any], plan: Plan) -> bool:
    """One product of all the rows is faster than many of a few, each with a sum."""
    (left, dtype), (right, right_dtype) = specs
    return bool(
        len(left) == len(right) == 2
        and left[0] * (right[0] + right[1]) < right[0] * right[1]
        and dtype is right_dtype is upstream
        and dtype.char in "fd"
        and plan.wanted[1]
        and plan.is_built_in
    )
