"""The state of one run of rewritten code: a trace, or an uncompiled call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import CellType
from typing import Any, NamedTuple, Protocol

import numpy as np

from autotape.context import local
from autotape.core.dispatch import active
from autotape.core.interpreter import Interpreter
from autotape.core.tensor import Array, Tensor, next_id
from autotape.core.variable import Variable
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import Unknown, refuse
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.places import ContentPlace, Place, TailPlace
from autotape.frontend.state.reads import Known, Reads
from autotape.graph.tracer import Tracer
from autotape.introspection.environment import Environment


class Effect(NamedTuple):
    """Something to do after the compiled code has run, given the values of `tensors` and the kept objects."""

    run: Callable[[Sequence[Any], Any], None]
    tensors: list[Tensor]


class Store(NamedTuple):
    """An outside place that the trace assigns."""

    place: Place
    old: Any
    owner: Source


class Region(Tracer):
    """A traced branch, or a loop's body. It keeps what the older places held that the code assigns."""

    def __init__(self, session: Session, title: str, is_loop: bool = False) -> None:
        super().__init__(title)
        self.session, self.is_loop = session, is_loop
        self.before: dict[Hashable, tuple[Place, Any]] = {}
        self.views: list[tuple[Tensor, Any, int, Any]] = []
        self.effects: list[Effect] = []
        self.draws: list[Any] = []
        self.count: int | None = None  # of a loop whose every step runs
        self.position: Tensor | None = None
        session.all_regions.append(self)

    def before_write(self, tensor: Tensor) -> None:
        self.session.before_write(tensor)


class Caller(Protocol):
    """The operations of Python call each other, and through this they reach the topmost: the call."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    def call_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...


class Session:
    """Without `reads` it records nothing, and all that the code does happens at once."""

    def __init__(
        self, hooks: Caller | None, calls: OutsideCalls | None = None, reads: Reads | None = None
    ) -> None:
        self.hooks, self.calls, self.reads = hooks, calls or OutsideCalls(), reads
        self.hooks_cell = CellType(hooks)  # which marks the functions that this run has rewritten or defined
        *_, end = active().chain()
        self.top: Interpreter = reads.tracer if reads else end
        self.regions: list[Region] = []
        self.all_regions: list[Region] = []
        self.effects: list[Effect] = []
        self.stores: dict[Hashable, Store] = {}
        self.appended: dict[int, list[Any]] = {}  # by the id() of an outside list, which is still as it was
        self.buffers: dict[int, tuple[Array, Tensor]] = {}  # arrays that tensors have taken over
        self.views: dict[int, tuple[Array, Array]] = {}  # views of outside arrays, with those arrays
        self.borrowed: dict[int, Known] = {}  # the stand-ins for outside arrays and tensors
        self.written: dict[int, Tensor] = {}  # those of them that it writes into
        self.ages: dict[int, tuple[object, int]] = {}
        self.partners: dict[int, tuple[object, dict[int, Any]]] = {}  # arrays that may be one and the same
        self.frozen: dict[
            int, object
        ] = {}  # objects that have been copied, where Python would have shared them
        self.rows: set[int] = set()  # those of them that stand for what a traced loop has appended
        self.depths: dict[int, int] = {}  # how far from its end a list has been read
        self.passed: dict[int, tuple[object, object]] = {}  # what libraries have got, and what it stands for
        self.offsets: dict[object, Any] = {}  # see offsets.py
        self.counters: set[object] = set()  # the positions of traced loops
        self.as_arrays: set[object] = set()  # the results of .numpy()
        self.as_tensors: set[object] = set()  # the results of our own functions, with None for any constant
        self.without_axes: dict[int, Tensor] = {}  # what np.array has made of numbers
        self.mixed_types = 0  # how often traced control flow has turned integers into floats
        self.has_read_clock = False
        self.looked_at: list[tuple[Place, Any]] = []  # the outside places that it has read, with their values
        self.raised: list[BaseException] = []  # by the user's own `raise`
        self.may_roll = reads is not None and reads.memory.may_roll
        self.reruns = False  # whether a failure of the compiled code must be left to Python
        self.has_rolled = False  # whether a loop has been tried as a loop
        self.makes_state = self.has_tapes = False
        self.assumes_no_tape = False  # it has left out work that only derivatives need
        self.later: list[Callable[..., Any]] = []  # what a tape outside would run after the trace
        self.in_numba = 0
        # Functions that it has made and that its program calls, with what they held when they were called.
        self.closures: list[tuple[str, Environment]] = []

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.hooks.call(function, *args, **kwargs) if self.hooks else function(*args, **kwargs)

    @contextmanager
    def running(self) -> Iterator[None]:
        token = SESSION.set(self)
        try:
            yield
        finally:
            SESSION.reset(token)

    def close(self) -> None:
        """Undoes the trace's assignments.

        Its graph refers to the regions, and must keep nothing else alive.
        """
        for store in reversed(self.stores.values()):
            store.place.set(store.old)
        for region in self.all_regions:
            region.session, region.before, region.views, region.draws = IDLE, {}, [], []

    def borrow(self, tensor: Tensor, source: Source, original: object) -> None:
        self.borrowed[id(tensor)], self.ages[id(tensor)] = Known(tensor, source, original), (tensor, 0)

    @property
    def log(self) -> list[Effect]:
        return self.regions[-1].effects if self.regions else self.effects

    def tracer(self) -> Interpreter:
        link = active()
        while link.below is not link:
            link = link.below
        return link

    def is_nested(self) -> bool:
        """Whether the code is in a branch or a loop that is being traced."""
        return (
            self.hooks is not None
            and (tracer := self.tracer()) is not self.top
            and isinstance(tracer, Tracer)
        )

    def refuse_foreign_region(self, what: str) -> None:
        """The bodies of `at.scan` and its like can carry out only what they return."""
        tracer: Any = self.tracer()
        while isinstance(tracer, Tracer) and tracer is not self.top:
            if not isinstance(tracer, Region):
                refuse(f"{what} in {tracer.title}, which runs only once when it is traced")
            *_, tracer = tracer.outer.chain()

    def fresh(self, value: Any) -> Any:
        """Notes that an object has just been made. In a loop or a branch, changing it is then no effect."""
        if self.is_nested():
            self.ages[id(value)] = value, next_id()
        return value

    def age(self, value: object) -> int:
        if known := self.ages.get(id(value)):
            return known[1]
        return value._id if isinstance(value, Tensor) else 0

    def is_older(self, value: object) -> bool:
        """Than the innermost branch or loop."""
        return self.is_nested() and self.age(value) < self.tracer().first_id  # type: ignore[attr-defined]

    def journal(self, place: Place) -> None:
        """The place is about to be assigned."""
        if id(place.owner) in self.frozen:
            refuse("changes an object that traced code has had to copy")
        if not self.is_older(place.owner):
            return
        region = self.tracer()
        if not isinstance(region, Region):
            refuse(f"changes {place} from outside {region.title}, which runs only once when it is traced")  # type: ignore[attr-defined]
        if place.key not in region.before:
            region.before[place.key] = place, place.get()

    def assign(self, place: Place, value: Any) -> None:
        if type(place) is ContentPlace:
            self.before_write(place.owner, spoils=False)
        elif type(place) is TailPlace:
            self.journal(TailPlace(place.owner, len(place.owner)))
        else:
            self.journal(place)
        place.set(value)

    def before_write(self, tensor: Tensor, spoils: bool = True) -> None:
        if tensor._view is not None:
            if self.regions:
                self.regions[-1].views.append((tensor, tensor._data, tensor._id, tensor._view))
            return
        if id(tensor) in self.borrowed:
            self.written[id(tensor)] = tensor
        elif self.reads and tensor._id < self.reads.tracer.first_id:
            refuse("writes into a tensor from outside that is not an input of the trace")
        if self.is_nested():
            self.ages.setdefault(id(tensor), (tensor, tensor._id))
        self.journal(ContentPlace(tensor))
        for other in self.partners.get(id(tensor), (None, {}))[1].values() if spoils else ():
            if id(other) in self.borrowed or (self.reads and id(other) in self.reads.objects):
                refuse("writes into an array that may or may not be an argument, or one from outside")
            self.journal(ContentPlace(other))
            other._data = Unknown("an array that may or may not have been written through another name")

    def refuse_foreign_write(self, tensor: Tensor) -> None:
        root = self.root_of(tensor)
        if not isinstance(root, Variable) and self.is_older(root):
            self.refuse_foreign_region("writes into an array from outside")

    def is_scalar(self, tensor: Tensor) -> bool:
        """Whether NumPy would have a number here, and not an array without axes, which can be written."""
        if tensor.ndim or tensor._view is not None or isinstance(tensor, Variable):
            return False
        original = self.borrowed[id(tensor)].original if id(tensor) in self.borrowed else None
        return type(original) is not np.ndarray and id(tensor) not in self.without_axes

    def root_of(self, tensor: Tensor) -> Tensor:
        return tensor if tensor._view is None else tensor._view.root


# Rewritten functions that are called after their session has ended find this one, and do what Python does.
IDLE = Session(None)
SESSION: ContextVar[Session] = local("autotape_session", IDLE)
current = SESSION.get


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """How a transform calls the user's function, so that an enclosing `at.function` reads it too."""
    hooks = current().hooks
    return function(*args, **kwargs) if hooks is None else hooks.call_back(function, args, kwargs)
