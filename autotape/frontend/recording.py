"""One trace of a function, from its arguments to what must happen around each run of the compiled code."""

import dataclasses
import functools
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import is_array_like
from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import DeviceLink
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, flatten
from autotape.errors import NotCompilableError
from autotape.frontend import hooks
from autotape.frontend.arguments import ArgumentBuilder
from autotape.frontend.calls.dispatch import adopt_callable
from autotape.frontend.effects.templates import Results, Template
from autotape.frontend.operations.containers import stored_items
from autotape.frontend.operations.lending import lend
from autotape.frontend.operations.snapshots import guarding_settings, watch
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.state.callbacks import ops_in, refuse_stale_callbacks
from autotape.frontend.state.kinds import UNSET, Maybe, attributes_of, is_atom, is_record, is_sequence
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.places import AttributePlace, ItemPlace, WholePlace
from autotape.frontend.state.reads import Known, Memory, Reads
from autotape.frontend.state.session import IDLE, Effect, Session, Store
from autotape.frontend.state.stores import read
from autotape.graph.tracer import Tracer
from autotape.introspection.environment import Environment
from autotape.introspection.libraries import title_of
from autotape.sizes.symbolic import has_sizes


class FunctionTracer(Tracer):
    """Its graph is kept for other calls, and so must not depend on an enclosing vmap."""

    session = IDLE
    is_for_one_call = False

    def example_number(self) -> tuple[Any, int]:
        return super().example_number() if self.is_for_one_call else (0, 1)

    def before_write(self, tensor: Tensor) -> None:
        self.session.before_write(tensor)


class Ending(NamedTuple):
    """How a call ends, given the outputs of its graph."""

    structure: Structure | None  # of a result that is a plain tree, whose arrays are the first outputs
    fixed: list[tuple[int, Any]]  # its other leaves
    arrays: int  # how many those are
    effects: list[Effect]  # each takes some of the further outputs
    result: (
        Callable[[Sequence[Any], Results], Any] | None
    )  # it takes the last ones, and makes any other result
    size: int


class Recording:
    def __init__(self, title: str, memory: Memory, calls: OutsideCalls) -> None:
        calls.rewind()
        self.tracer = tracer = FunctionTracer(title)
        self.reads = Reads(tracer, memory)
        self.session = tracer.session = Session(hooks, calls, self.reads)

    def run(
        self,
        f: Callable[..., Any],
        structure: Structure,
        args: Any,
        kwargs: Any,
        stand_ins: Sequence[Any],
        devices: Sequence[DeviceLink],
    ) -> list[Tensor]:
        """The outputs of the graph. Afterwards the world is as it was."""
        session = self.session
        try:
            with session.running():
                adopt_callable(session, f)
                args, kwargs = ArgumentBuilder(session, stand_ins).build(
                    structure, args, kwargs, parameter_names(f)
                )
                chain = functools.reduce(lambda below, link: link.over(below), devices, active())
                with interpreting(chain), guarding_settings(session, [link.device for link in devices]):
                    result = hooks.call(f, *args, **kwargs)
                outputs = self._ending(result)
                refuse_stale_callbacks(session)
                self._guard_rules()
                self._guard_aliases()
                for variable, _ in self.tracer.reads.values():
                    if AttributePlace(variable, "trainable").key not in session.stores:
                        self.reads.adopt(variable, variable.name or "a Variable")  # type: ignore[attr-defined]
                        read(session, AttributePlace(variable, "trainable"))
                return outputs
        finally:
            session.close()
            self.tracer.session = IDLE

    def _ending(self, result: Any) -> list[Tensor]:
        session, template = self.session, Template(self.session, "final")
        wholes = {
            id(store.place.owner) for store in session.stores.values() if type(store.place) is WholePlace
        }
        stores = [
            store
            for store in session.stores.values()
            if type(store.place) is not ItemPlace or id(store.place.owner) not in wholes
        ]
        steps = [_assignment(session, template, store) for store in stores]
        steps += [_write_back(session, template, session.borrowed[key]) for key in session.written]
        arrays, structure, fixed = list[Tensor](), None, []
        if self._is_plain(result, template):
            leaves, structure = flatten(lend(session, result, takes_tensors=True)[0])
            fixed = [(i, leaf) for i, leaf in enumerate(leaves) if not is_array_like(leaf)]
            arrays = list(filter(is_array_like, leaves))
        make = (lambda m: None) if structure is not None else template.of(result)

        def finish(making: Any) -> Any:
            actions = [
                step(making) for step in steps
            ]  # all values first, as they were when the function ended
            for action in actions:
                action()
            return make(making)

        ending = template.making(finish) if steps or structure is None else None
        self.ending = Ending(structure, fixed, len(arrays), session.effects, ending, len(template.tensors))
        self.results = arrays
        return [*arrays, *[x for effect in session.effects for x in effect.tensors], *template.tensors]

    def _is_plain(self, value: Any, template: Template, depth: int = 32) -> bool:
        """Whether it is a tree of arrays and constants, which nothing else refers to."""
        if is_atom(value) or is_array_like(value):
            return not (isinstance(value, ArrayStandIn) or has_sizes(value))
        outside = self.reads.objects.get(id(value))
        if not depth or template.has(value) or (outside and not isinstance(value, tuple)):
            return False
        if is_sequence(value) or type(value) is dict:
            parts = stored_items(self.session, value)
            return all(
                self._is_plain(part, template, depth - 1)
                for part in (parts.values() if type(value) is dict else parts)
            )
        if not dataclasses.is_dataclass(type(value)) or not is_record(value):
            return False
        parts = attributes_of(value)
        return len(parts) == len(dataclasses.fields(value)) and all(
            self._is_plain(x, template, depth - 1) for x in parts.values()
        )

    def _guard_rules(self) -> None:
        """Users' rules run as they are, and so do the backward functions that a tape outside calls later."""
        session, is_taped = self.session, bool(self.tracer.records)
        rules = dict.fromkeys(
            rule.function
            for op in ops_in(self.tracer.nodes)
            for rule in op.gradient.rules
            if not rule.built_in
        )
        for function in [
            *(rules if is_taped or session.has_tapes else ()),
            *(session.later if is_taped else ()),
        ]:
            watch(
                session, f"needs the gradient function {title_of(function)}, which cannot be traced", function
            )
        if is_taped and session.later:  # they will see plain values, and so must the forward pass
            reads, names = self.reads, Environment(*session.later).names
            if (
                paths := {x for x in reads.paths.values() if re.findall(r"\w+", x)[-1] in names}
                - reads.arguments
            ):
                reads.memory.needed |= paths
                raise NotCompilableError("a backward function reads values that change.")
        self.serves_tapes = is_taped or not (
            session.later or session.assumes_no_tape or (rules and not session.has_tapes)
        )

    def _guard_aliases(self) -> None:
        """What the function changes must not be known to it under a second name."""
        session, guards = self.session, self.reads.guards
        known = [*self.reads.objects.values(), *session.borrowed.values()]
        changed = [session.borrowed[key] for key in session.written]
        owners = [*session.appended, *[id(store.place.owner) for store in session.stores.values()]]
        for one in {
            x.source.code: x for x in [*changed, *map(self.reads.objects.__getitem__, owners)]
        }.values():
            first = one.value if one.original is None else one.original
            if isinstance(first, np.ndarray):
                guards.require("{0}.flags.writeable", one.source)
            test = guards.constant(_overlap)
            for other in known:
                second = other.value if other.original is None else other.original
                if (
                    type(second) is type(first)
                    and other.source.code != one.source.code
                    and not (one.source.is_fixed and other.source.is_fixed)
                ):
                    if _overlap(first, second):
                        raise NotCompilableError(
                            f"it changes {one.source.path}, which shares memory with {other.source.path}."
                        )
                    is_array = isinstance(first, np.ndarray | Tensor)
                    guards.require(
                        f"not {test}({{0}}, {other.source.code})"
                        if is_array
                        else f"{{0}} is not {other.source.code}",
                        one.source._replace(path=""),
                    )
            if isinstance(first, np.ndarray) and not first.flags.writeable:
                raise NotCompilableError(f"it writes into {one.source.path}, which is read-only.")


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return np.may_share_memory(a, b) and np.shares_memory(a, b)
    return a is b or (isinstance(a, Tensor) and IDLE.root_of(a) is IDLE.root_of(b))


def _assignment(session: Session, template: Template, store: Store) -> Callable[[Any], Callable[[], None]]:
    assert session.reads
    kind, name, value = type(store.place), store.place.name, store.place.get()
    position = session.reads.guards.keep(store.owner)
    make = template.of(tuple(value) if type(value) is Maybe else (value, True))

    def prepare(making: Any) -> Callable[[], None]:
        new, is_set = make(making)
        return functools.partial(kind(making.results.objects[position], name).set, new if is_set else UNSET)

    return prepare


def _write_back(session: Session, template: Template, borrowed: Known) -> Callable[[Any], Callable[[], None]]:
    assert session.reads
    position, make = session.reads.guards.keep(borrowed.source), template.output(borrowed.value)
    return lambda making: functools.partial(
        operator.setitem, making.results.objects[position], ..., make(making)
    )


def parameter_names(f: Callable[..., Any]) -> list[str]:
    try:
        return [
            name for name, p in inspect.signature(f).parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
    except (ValueError, TypeError):  # it has no signature
        return []
