"""The backward sweep: one loop over a tape's entries, last to first."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from autotape.core.tensor import Array, Shape, Tensor, wrap
from autotape.kernels.library.reductions import reduce
from autotape.kernels.runtime import tape_loops
from autotape.kernels.runtime.cores import FREE_THREADED
from autotape.ops.numpy.indexing import getitem_op
from autotape.ops.numpy.products import matmul_op
from autotape.sizes.shapes import stretched_axes
from autotape.tape.array_rules import rules_on_arrays
from autotape.tape.cotangents import ArrayCotangents, Cotangents
from autotape.tape.deferred import Products
from autotape.tape.record import Entries, Entry, RulePlan, as_entry, plan_for
from autotape.tape.rules import HALF, Rules, apply_rules, fitted

_GETITEM, _MATMUL = getitem_op.op, matmul_op.op
_stretched_axes = functools.lru_cache(maxsize=256)(stretched_axes)


class Sweep:
    """`relevant` holds the IDs that depend on a source, or is None if all tracked ones do.

    It runs `on_arrays` if nothing observes it, and otherwise on tensors, with ops that the chain sees.
    """

    rules: Rules = staticmethod(apply_rules)
    placed: Callable[[Rules], Rules] = staticmethod(lambda rules: rules)  # see partials.py

    def __init__(self, sources: Collection[int], relevant: set[int] | None, on_arrays: bool) -> None:
        self.sources, self.relevant, self.on_arrays = sources, relevant, on_arrays
        self.gradients: Any = ArrayCotangents(sources) if on_arrays else Cotangents(sources)

    def seed(self, target: int, upstream: Tensor) -> None:
        self.gradients.add(target, upstream)

    def step(self, entry: Entry, plan: RulePlan) -> None:
        if (g := self.gradients.upstream(entry)) is not None:
            self.gradients.add_parts(entry, self.rules(entry, plan, g))

    def take(self, tensor_id: int) -> Any:
        """Takes out the dense terms of a cotangent, for a rule that will give them back with more."""
        return self.gradients.take(tensor_id)

    def undo_write(self, entry: Entry, plan: RulePlan, g: Array) -> None:
        """The step for a write into a part, which clears that part of its upstream in place."""
        assert entry.op is not None
        if plan.wanted[1]:
            of_values = plan_for(entry.op, entry.gradient, (False, *plan.wanted[1:]))
            parts = apply_rules(entry, of_values, wrap(g))
            self.gradients.add_parts(entry, [(i, wrap(part._data.copy())) for i, part in parts])
        if plan.wanted[0]:
            g[entry.attributes["index"] if entry.attributes else tuple(entry.saved)] = 0
            self.gradients.add_own(entry.input_ids[0], g)

    def results(self) -> dict[int, Any]:
        return self.gradients.of_sources()

    def run(self, entries: Entries, seeds: Iterable[tuple[int, Any]]) -> dict[int, Any]:
        """The gradients of those sources that get one. Empties `entries`, to free what they saved."""
        for target, upstream in seeds:
            self.seed(target, upstream)
        gradients, sources, relevant, on_tensors = (
            self.gradients,
            self.sources,
            self.relevant,
            not self.on_arrays,
        )
        totals, held = gradients.totals, gradients.held
        own, add_array = (set(), gradients.add) if on_tensors else (gradients.own, gradients.add_array)
        is_native = not (on_tensors or FREE_THREADED) and type(self) is Sweep
        usual = (
            functools.partial(_usual_steps(), totals, own, held, sources, relevant, add_array)
            if is_native
            else len
        )
        for fields in entries.drain(usual):
            op, input_ids, output_id, recorded, gradient, attributes, specs, saved, out = fields
            if type(recorded) is str:
                continue
            plan = recorded
            if relevant is not None:
                wanted = [was and i in relevant for was, i in zip(plan.wanted, input_ids, strict=False)]
                plan = plan_for(op, gradient, tuple(wanted))
            if on_tensors or type(output_id) is tuple or output_id in held:
                self.step(as_entry(fields), plan)
                continue

            # The same step on arrays
            g = totals.get(output_id) if output_id in sources else totals.pop(output_id, None)
            if g is None:
                continue
            if is_own := output_id in own:
                own.remove(output_id)
                is_own = output_id not in sources
            if op is _GETITEM and plan.is_built_in:
                gradients.add_slice(input_ids[0], specs[0][0], attributes["index"], g)
                continue
            if op.in_place is not None and plan.is_built_in:
                self.undo_write(as_entry(fields), plan, g if is_own else g.copy())
                continue
            if (
                op is _MATMUL
                and input_ids[1] in totals
                and plan.is_built_in
                and plan.wanted[1]
                and Products.suits(specs, g.dtype)
            ):
                gradients.add_product(input_ids, specs[1][0], g, *saved[: 1 + plan.wanted[0]])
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
                entry = as_entry(fields)
                gradients.add_parts(entry, apply_rules(entry, plan, wrap(g)))
                g = entry = None  # type: ignore[assignment]
                continue
            for position, part in zip(plan.positions, parts, strict=False):
                add_array(input_ids[position], _fitted(part, *specs[position]))
            g = part = parts = None
        return self.results()


def _fitted(part: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if part.shape != shape:
        part = reduce(np.add, part, _stretched_axes(part.shape, shape), True).reshape(shape)
    return part if part.dtype is dtype and dtype is not HALF else fitted(wrap(part), shape, dtype)._data


@functools.cache
def _usual_steps() -> Callable[..., object]:
    """Most entries need only their kernel and a sum. Native code takes those."""
    slots: dict[type, list[str]] = {RulePlan: ["on_arrays", "positions", "variants"]}
    return tape_loops.function({"matmul": _MATMUL, "fitted": _fitted}, slots)
