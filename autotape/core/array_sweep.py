"""The sweep while nothing observes it. IDs then do not matter, and the totals are plain arrays."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from autotape.core.array_rules import rules_on_arrays
from autotape.core.record import Entry, Plan
from autotape.core.registry import OPS, Shape
from autotape.core.rules import Piece, apply_rules, fitted, stretched_axes
from autotape.core.sweep import Sweep
from autotape.core.tensor import Array, Tensor, wrap
from autotape.kernels.strided import transfer

_SMALL = 4096
_MOST_ROWS = 1024


class ArraySweep(Sweep):
    def __init__(self, sources: Collection[int], relevant: set[int] | None) -> None:
        super().__init__(sources, relevant, apply_rules)
        self._own: set[int] = set()  # the IDs whose totals nothing else refers to
        # For a matrix that many small products use, as in a recurrent layer: their inputs and upstreams.
        self._factors: dict[int, tuple[list[Array], list[Array]]] = {}

    def consume(self, entries: list[Entry]) -> None:
        """This loop sets the pace of eager code, so the usual case is written out."""
        totals, held, factors, sources, own = self.totals, self.held, self._factors, self.sources, self._own
        is_narrowed, add_array = self.relevant is not None, self._add_array
        getitem, matmul, total_of = OPS["getitem"], OPS["matmul"], OPS["sum"].compute
        while entries:
            entry: Any = entries.pop()
            op, input_ids, output_id, plan, _, _, specs, saved, out = entry
            if type(plan) is str:
                continue
            if is_narrowed:
                plan = self.narrowed(entry)
            if type(output_id) is not int or output_id in held or output_id in factors:
                self.step(entry, plan)
                continue
            g = totals.get(output_id) if output_id in sources else totals.pop(output_id, None)
            if g is None:
                continue
            own.discard(output_id)
            if op is getitem and plan.is_built_in:
                self._add_slice(input_ids[0], specs[0][0], entry.attributes["index"], g)
                continue
            if op is matmul and input_ids[1] in totals and self._put_off_product(entry, plan, g):
                continue
            kernel = plan.on_arrays if plan is entry[3] else None
            if not kernel and kernel is not False:
                kernel = rules_on_arrays(entry, plan, g)
            parts = kernel and (kernel(g, *saved) if out is None else kernel(g, *saved, out))
            if not parts:
                self.pass_on(entry, plan, wrap(g))
                continue
            for position, part in zip(plan.positions, parts):  # noqa: B905
                shape, dtype = specs[position]
                if part.shape != shape:
                    part = total_of(part, axis=stretched_axes(part.shape, shape), keepdims=True).reshape(
                        shape
                    )
                if part.dtype is not dtype:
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
        elif tensor_id in self._own and earlier.flags.c_contiguous and part.flags.c_contiguous:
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

    def _put_off_product(self, entry: Any, plan: Plan, g: Array) -> bool:
        """One product of all the rows is faster than many of a few, each with a sum."""
        (left, dtype), (right, right_dtype) = entry.specs
        if not (
            len(left) == len(right) == 2
            and left[0] * sum(right) < math.prod(right)
            and dtype is right_dtype is g.dtype
            and dtype.kind == "f"
            and plan.wanted[1]
            and plan.is_built_in
        ):
            return False
        if plan.wanted[0]:
            self._add_array(entry.input_ids[0], entry.op.compute(g, entry.saved[1].T))
        inputs, upstreams = self._factors.setdefault(entry.input_ids[1], ([], []))
        inputs.append(entry.saved[0])
        upstreams.append(g)
        if len(inputs) * left[0] >= _MOST_ROWS:
            self._add_products(entry.input_ids[1])
        return True

    def _add_products(self, tensor_id: int) -> None:
        inputs, upstreams = map(np.concatenate, self._factors.pop(tensor_id))
        self._add_array(tensor_id, OPS["matmul"].compute(inputs.T, upstreams))

    def take(self, tensor_id: int) -> Tensor | None:
        if tensor_id in self._factors:
            self._add_products(tensor_id)
        self._own.discard(tensor_id)
        total = self.totals.pop(tensor_id, None)
        return None if total is None else wrap(total)
