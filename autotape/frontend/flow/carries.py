"""What a traced loop carries from step to step: the places that its body assigns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from types import CellType
from typing import Any, NamedTuple

from autotape.core.tensor import Tensor, next_id
from autotape.errors import user_line
from autotape.frontend.flow.aliases import freeze, originals, relate
from autotape.frontend.flow.branches import changes_in, restore, tracing
from autotape.frontend.flow.steps import Loop
from autotape.frontend.state.forms import Form, Rows, build, form_of, join, specs_in
from autotape.frontend.state.kinds import UNSET, Maybe, Unknown, is_atom, load, refuse
from autotape.frontend.state.places import CellPlace, ContentPlace, Place, TailPlace
from autotape.frontend.state.session import Region
from autotape.graph.ir import Value


class Round(NamedTuple):
    """One trace of the body."""

    region: Region
    inputs: dict[Hashable, list[Value]]
    ends: dict[Hashable, tuple[Place, Form]]
    rows: dict[Hashable, list[Form]]  # what it appends, by the key of each list's tail
    aliases: list[tuple[set[int], bool]]


class Carries:
    """The places that a loop's body assigns, with forms that fit what they hold in every step."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.session, self.since = loop, loop.session, next_id()
        self.places: dict[Hashable, Place] = {}
        self.first: dict[Hashable, Form] = {}
        self.last: dict[Hashable, Form] = {}
        self.forms: dict[Hashable, Form] = {}
        self.unreadable: dict[Hashable, Any] = {}  # places whose first value is unlike the later ones
        self.tails: dict[Hashable, TailPlace] = {}
        self.depths: dict[Hashable, int] = {}
        self.widen(loop.position, form_of(self.session, -1))

    def widen(self, place: Place, end: Form) -> bool:
        """Makes room for a value that the place has after a step. Says whether that changed anything."""
        key = place.key
        if key not in self.places:
            self.places[key], self.first[key] = place, form_of(self.session, place.get())
        old = self.forms.get(key)
        form = join(old or self.first[key], end, place)
        if (
            form.kind == "unknown"
            and end.kind != "unknown"
            and key not in self.unreadable
            and type(place) is not ContentPlace
        ):
            self.unreadable[key], self.first[key] = form.value, form_of(self.session, UNSET)
            form = join(self.first[key], end, place)
        self.forms[key], self.last[key] = form, end
        return old is None or old.signature() != form.signature()

    def set_all(
        self, tensors: Iterator[Tensor], is_entry: bool, has_run: bool = False
    ) -> list[tuple[set[int], bool]]:
        session, made, own = self.session, list[Any](), {cell.key for cell in self.loop.cells}
        for key, form in self.forms.items():
            value, place = build(session, form, tensors, made), self.places[key]
            if is_entry:
                value = self.unreadable.get(key, value)
            elif has_run and self.last[key].kind != "maybe":
                # What the last step leaves is known, unless it was carried.
                is_known = self.last[key].kind == "unset" or (
                    self.last[key].is_fixed and is_atom(self.last[key].value)
                )
                value = self.last[key].value if is_known else value.value if type(value) is Maybe else value
            restore(session, place, value, {key} if type(place) is _Last else own)
        paths = [
            originals(self.forms.values(), [some[key] for key in self.forms])
            for some in (self.first, self.last)
        ]
        return relate(session, made, paths, self.since)

    def trace(self, step: Callable[[], None], count: int | None) -> Round:
        loop, session = self.loop, self.session
        region = Region(session, f"the loop at {user_line()}", is_loop=True)
        region.count = count
        with tracing(
            region, [*loop.cells, *[place for place in self.places.values() if type(place) is _Last]]
        ):
            fresh = {
                key: [region.new_tensor(spec) for spec in specs_in(form)] for key, form in self.forms.items()
            }
            inputs = {key: [x._data for x in tensors] for key, tensors in fresh.items()}
            for value in itertools.chain(*inputs.values()):
                value.in_c_order = True
            aliases = self.set_all(itertools.chain(*fresh.values()), is_entry=True)
            region.position = loop.position.get() - self.first[loop.position.key].value if count else None
            session.counters.add(loop.position.get()._data)
            if step == loop.step:
                loop.jump.set(0)  # or this step would not run
            for key, tail in self.tails.items():
                recent = self.places[key, "last"].get() if (key, "last") in self.places else ()
                session.assign(tail, (Unknown("a list that a traced loop appends to"), *load(recent)))
            step()
            rows = {}
            for key, tail in self.tails.items():
                rows[key] = [form_of(session, x) for x in tail.get()[1 + self.depths[key] :]]
                if self.depths[key]:
                    self.places[key, "last"].set(tuple(tail.owner[-self.depths[key] :]))
            changed = changes_in(region, self.places.keys())
            ends = {key: (place, form_of(session, value)) for key, (place, value) in changed.items()}
            return Round(
                region,
                inputs,
                ends,
                rows,
                aliases,
            )

    def settle(self, ends: dict[Hashable, tuple[Place, Form]]) -> bool:
        """Whether the forms fitted all that the body left."""
        changed = False
        for key, (place, end) in ends.items():
            if type(place) is not TailPlace:
                changed |= self.widen(place, end)
                continue
            freeze(self.session, end)  # the list gets copies, where Python's would see later changes
            if key not in self.tails:
                depth = self.session.depths.get(id(place.owner), 0)
                self.tails[key], self.depths[key], changed = place, depth, True
                if depth > len(place.owner) or any(
                    type(x) is Rows for x in place.owner[len(place.owner) - depth :]
                ):
                    refuse("reads the end of a list, depending on steps that came before")
                if depth:
                    last = _Last(CellType(tuple(place.owner[-depth:])), key)
                    self.widen(last, form_of(self.session, last.get()))
        return not changed


class _Last(CellPlace):
    """The last items of a list, which the next step reads."""

    @property
    def key(self) -> Hashable:
        return self.name, "last"

    def __str__(self) -> str:
        return "the end of a list"
