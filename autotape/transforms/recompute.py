"""Recomputation in place of storage."""

import functools
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from autotape.core.dispatch import active, example_number, interpreting, is_tracing
from autotape.core.interpreter import DeviceLink, GuardLink, Interpreter, VariableLink
from autotape.core.op import ZERO_SLOPE, Attributes, Inputs, Op
from autotape.core.registry import OVERRIDES, overriding
from autotape.core.tensor import BORROWED, Tensor, next_id
from autotape.core.tree import flatten
from autotape.core.variable import Variable
from autotape.errors import GradientError
from autotape.frontend.uncompiled import caller_for_later
from autotape.graph.marks import chosen, spread
from autotape.graph.reruns import for_rerun, results_agree
from autotape.introspection.libraries import title_of
from autotape.ops.custom import CustomRule, custom_op
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.tape.paths import leading_to
from autotape.tape.record import PAUSED, Entry, as_ids, muted
from autotape.tape.tape import InnerTape
from autotape.tape.zeros.poles import Singularity, of_op
from autotape.transforms.boundary import Arguments, acts_as_array, split_tensors
from autotape.transforms.observers import Observer, Rehearsal

_ESCAPED = (
    "the target depends on a tensor that a function under recompute_grad computed but did not return. "
    "Return it, or pass it through at.stop_gradient."
)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, run again in the backward pass so that the tape need not keep its intermediate results.

    The second run sees the same Variable values, random draws, devices and overridden rules, and its
    assignments are dropped.
    """

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        top, arguments = active(), Arguments((args, kwargs), acts_as_array)
        leaves, run = flatten((args, kwargs))[0], caller_for_later(f)
        # Variables stay themselves, so that `f` can assign them. They get their gradients as captured ones.
        kept = {i: leaves[at] for i, at in enumerate(arguments.positions) if isinstance(leaves[at], Variable)}

        def evaluate(aliases: Sequence[Tensor]) -> tuple[list[Tensor], Callable[[Any], Any]]:
            args, kwargs = arguments.filled_with(kept.get(i, alias) for i, alias in enumerate(aliases))
            return split_tensors(run(*args, **kwargs))

        reader, overrides, first = top.nearest(VariableLink).freeze(), OVERRIDES.get(), _Run(top)
        examples, (devices_outside, devices_inside) = example_number(top), _devices_around_tape(top)
        with muted(top.records):
            aliases = arguments.aliases()
            first.inside.update(alias._id for alias in aliases)
            with interpreting(first):
                results, rebuild = evaluate(aliases)
            values = list(map(stop_gradient_op, results))
        captured, ingredients = first.captured(results), first.ingredients(results)
        span = range(first.first_id, next_id())
        for variable in first.variables.values():
            top.nearest(VariableLink).read(variable)  # the tapes did not see it being read
        inputs = [*arguments.tensors, *captured]
        first.refuse_losses(results, zip((*aliases, *captured), inputs, strict=True), title_of(f))
        for record in top.records:
            if not record.muted and not record.paused:
                record.note_gap(None, [tensor._id for tensor in inputs], tuple(first.inside), _ESCAPED)

        def run_again(aliases: Sequence[Tensor], needed: Sequence[Tensor]) -> list[Tensor]:
            second = _Run(active(), span)
            second.inside.update(alias._id for alias in aliases)
            with interpreting(second):
                again = evaluate([alias.copy() for alias in aliases])[0]
            # Equal results are not enough: at zero, `x * a` and `x * b` agree, and their gradients do not.
            met = {tensor._id for tensor in second.captured(again)}
            if not (
                _same_results(values, again)
                and second.ingredients(again) <= ingredients
                and all(tensor._id in met for tensor in needed)
            ):
                raise GradientError(
                    f"{title_of(f)} computed something else when recompute_grad ran it again, so its "
                    "gradient would be wrong. Pass it what changes, such as a loop's variable or an array "
                    "that is overwritten, as arguments. Draw random numbers from an at.random.Generator, "
                    "and keep other state in Variables."
                )
            return again

        def rerun() -> list[Tensor]:
            rehearsal, devices = Rehearsal(active(), reader, examples), [*devices_outside, *devices_inside]
            with interpreting(rehearsal), overriding(overrides), _again(devices):
                return run_again(arguments.aliases(), captured)

        def backward(upstreams: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
            is_source = wanted[len(values) :]
            with interpreting(Rehearsal(active(), reader, examples)), overriding(overrides):
                aliases, tape = arguments.aliases(), InnerTape(watch_accessed_variables=False)
                with _again(devices_outside), tape, _again(devices_inside):
                    tape.watch(sources := chosen([*aliases, *captured], is_source))
                    again = run_again(aliases, chosen(captured, is_source[len(aliases) :]))
            return [*[None] * len(values), *spread(tape.pull_back(again, sources, upstreams), is_source)]

        rule = CustomRule(
            backward, is_exact=True, widest=first.widest, singularity=first.singularity, rerun=rerun
        )
        return rebuild(custom_op(*values, *inputs, count=len(values), backward=rule) if values else ())

    return call


class _Run(Observer):
    """Notes what one run is computed from, and what the tapes would object to if they saw it."""

    def __init__(self, below: Interpreter, first_span: range | None = None) -> None:
        super().__init__(below)
        self.inside: set[int] = set()  # the IDs of the arguments, and of all that ops made
        self._span = range(self.first_id, self.first_id) if first_span is None else first_span
        self._is_traced_again = first_span is not None and (is_tracing() or example_number(below)[1] > 1)
        self._marks: list[tuple[tuple[int, ...], list[Hashable]]] = []
        self._differentiable: list[Entry] = []
        self._lost: list[tuple[int, str]] = []
        self._tapes = [record for record in below.records if not record.muted and not record.paused]
        self._unrecorded: set[int] = set()
        self.singularity = Singularity.NONE

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        # Where there are values, the two runs are compared as a whole.
        result = super().apply(for_rerun(op) if self._is_traced_again else op, inputs, attributes)
        made = as_ids(self.entries[-1].output_ids)
        outside = [x for x in inputs if x._id not in self.inside and abs(x._id) not in self._span]
        self._marks.append((made, [self._mark(x) for x in outside if type(x._data) is np.ndarray]))
        self.inside.update(made)
        if op.gradient is not ZERO_SLOPE and any(part.dtype.kind in "fc" for part in flatten(result)[0]):
            self._differentiable.append(self.entries[-1])
            varies = [x._id != BORROWED and x.dtype.kind in "fc" for x in inputs]
            self.singularity = max(self.singularity, of_op(op, attributes, varies))
        if any(record in self._tapes for record in PAUSED.get()):
            self._unrecorded.update(made)
        return result

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        super().release(tensor, action, on_purpose)
        if not on_purpose and not any(record in self._tapes for record in PAUSED.get()):
            self._lost.append((tensor._id, action))

    def _mark(self, tensor: Tensor) -> Hashable:
        if tensor._id != BORROWED and abs(tensor._id) < self._span.start:
            return tensor._id
        return tensor.shape, zlib.crc32(np.ascontiguousarray(tensor._data).data)

    def ingredients(self, results: Sequence[Tensor]) -> set[Hashable]:
        """What the results use besides the arguments: the IDs of older tensors, and checksums of the rest."""
        used = leading_to(self.entries, [result._id for result in results])
        return {mark for made, marks in self._marks if not used.isdisjoint(made) for mark in marks}

    def refuse_losses(
        self, results: Sequence[Tensor], origins: Iterable[tuple[Tensor, Tensor]], title: str
    ) -> None:
        """`origins` pairs each input, as the function saw it, with the tensor that the tapes know."""
        known = {seen._id: tensor for seen, tensor in origins}
        for lost, action in self._lost:
            for origin in leading_to(self._differentiable, [lost]) & known.keys():
                self.below.nearest(GuardLink).release(known[origin], action, False)
        if self._unrecorded & leading_to(self._differentiable, [result._id for result in results]):
            raise GradientError(
                f"the result of {title} depends on a stop_recording block, which recompute_grad cannot "
                "repeat. Use at.stop_gradient there."
            )


def _devices_around_tape(top: Interpreter) -> tuple[list[DeviceLink], list[DeviceLink]]:
    """The links of the devices outside the innermost tape, and of those inside it. Outermost first."""
    links = [link for link in top.chain() if isinstance(link, DeviceLink)][::-1]
    outside = [link for link in links if link.records != top.records]
    return outside, [link for link in links if link not in outside]


def _again(links: Sequence[DeviceLink]) -> AbstractContextManager[None]:
    """Enters those of the devices whose blocks have ended."""
    top = active()
    present = {id(link.device) for link in top.chain() if isinstance(link, DeviceLink)}
    for link in links:
        top = top if id(link.device) in present else link.over(top)
    return interpreting(top)


def _same_results(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    def same(a: Any, b: Any) -> bool:
        if type(a) is not np.ndarray or type(b) is not np.ndarray or a.shape != b.shape:
            return bool(a.shape == b.shape)
        return results_agree(a, b)

    return len(first) == len(second) and all(
        same(a._data, b._data) for a, b in zip(first, second, strict=True)
    )
