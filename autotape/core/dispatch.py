"""The chain of interpreters through which every op, and every use of a Variable, passes.

Tapes, vmap and the tracer are links of this one chain. It ends in `EAGER`, which computes, or in a
tracer, which writes a graph.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol

import numpy as np

from autotape.core.origins import pass_origin_on
from autotape.core.registry import OVERRIDES, Attributes, Op
from autotape.core.sharing import SHARED, private
from autotape.core.tensor import Array, Tensor, next_id, wrap
from autotape.errors import ArgumentError

Inputs = tuple[Tensor, ...]
_new, _DATA = object.__new__, itertools.repeat("_data")
Reader = Callable[[Tensor], Tensor]


class Listener(Protocol):
    """A tape's record, as code outside its chain sees it."""

    def overhear(self, op: Op, inputs: Inputs, result: Any) -> None: ...

    def refuse_if_result(self, tensor: Tensor) -> None: ...


# Records that must learn of ops outside their own chain, so that no gradient is lost in silence.
LISTENERS: dict[int, weakref.ref[Listener]] = {}
_listener_keys = LISTENERS.keys()


class Interpreter:
    """A link that passes everything on. Subclasses step in where they have something to do."""

    __slots__ = ("below", "record_keys", "records")
    below: Interpreter
    records: tuple[Any, ...]  # of the tapes that are open in this context, outermost first
    record_keys: frozenset[int]  # theirs in LISTENERS
    is_passive: ClassVar[bool] = False  # it neither records, batches nor traces
    inspects: ClassVar[bool] = False  # it must see single ops, and not a compiled call in their place
    device: Any = None  # the Device that it stands for

    def __init__(self, below: Interpreter) -> None:
        self.below = below
        self.records, self.record_keys = below.records, below.record_keys

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """The op's result: a new Tensor, or a tuple of them."""
        return self.below.apply(op, inputs, attributes)

    def apply_one(self, op: Op, x: Tensor, attributes: Attributes) -> Any:
        """`apply` for a built-in op that gives one float for one float. A link may have a shorter way."""
        return self.apply(op, (x,), attributes)

    def apply_pair(self, op: Op, x: Tensor, y: Tensor) -> Any:
        return self.apply(op, (x, y), {})

    def read(self, variable: Tensor) -> Tensor:
        """The Variable's value, as a plain tensor with the Variable's ID."""
        return self.below.read(variable)

    def read_for_update(self, variable: Tensor) -> Tensor:
        """The value that an assignment now would replace, even where `read` shows an earlier one."""
        return self.below.read_for_update(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        self.below.assign(variable, value)

    def freeze(self) -> Reader:
        """A function that will read Variables as they are now."""
        return self.below.freeze()

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        """The tensor's values are about to go where no gradient can follow."""
        self.below.release(tensor, action, on_purpose)

    def check_write(self, tensor: Tensor) -> None:
        """Raise if the tensor must not be written into."""
        self.below.check_write(tensor)

    def example_number(self) -> tuple[Any, int]:
        """Under vmap, a tensor that numbers the examples, and their count. Random draws go by it."""
        return self.below.example_number()

    def sweep(self, backward: Any) -> dict[int, Tensor]:
        """Run a `backward.Pass`."""
        return backward.run() if self.below is self else self.below.sweep(backward)

    def launch(self, callee: Any, bound: int, arrays: Sequence[Array]) -> list[Array]:
        """Run compiled code."""
        if self.below is self:
            return callee.program(bound, arrays).run(arrays)
        return self.below.launch(callee, bound, arrays)

    def shortcut(self, name: str, kernel: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """Run a kernel in place of several ops, or give None to see those ops. No link passes this on."""
        return None

    def preparing(self, name: str, phase: str) -> AbstractContextManager[Any]:
        """A context in which a function is traced or compiled."""
        return nullcontext() if self.below is self else self.below.preparing(name, phase)

    def beneath(self) -> Interpreter:
        """A chain for the ops of this link itself. They start below it, but in the context of all tapes."""
        link, top = Interpreter(self.below), active()
        link.records, link.record_keys = top.records, top.record_keys
        return link

    def chain(self) -> Iterator[Interpreter]:
        link = self
        while link.below is not link:
            yield link
            link = link.below
        yield link


class _Moment:
    """The values that Variables had at some point, noted as they are assigned afterwards."""

    def __init__(self) -> None:
        self.earlier_values: dict[int, Any] = {}
        self.next: _Moment | None = None

    def read(self, variable: Tensor) -> Tensor:
        moment: _Moment | None = self
        while moment and variable._id not in moment.earlier_values:
            moment = moment.next
        return wrap(moment.earlier_values[variable._id] if moment else variable._data, variable._id)


class Eager(Interpreter):
    """The end of the chain: it computes."""

    __slots__ = ("_moment",)
    is_passive = True

    def __init__(self) -> None:
        self.below = self
        self.records, self.record_keys = (), frozenset()
        # Weak, so that old values are kept only while someone may still ask for them.
        self._moment: Callable[[], _Moment | None] = lambda: None

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        arrays, has_origin = [], False
        for tensor in inputs:
            data = tensor._data
            if type(data) is not np.ndarray:
                return data.compute(op, inputs, attributes)
            if type(tensor._id) is not int:
                has_origin = True
            arrays.append(data)
        result = op.compute(*arrays, **attributes) if attributes else op.compute(*arrays)
        if type(result) is not np.ndarray:
            if isinstance(result, tuple):
                return tuple([wrap(np.asarray(part)) for part in result])
            result = np.asarray(result)
        tensor = _new(Tensor)
        tensor._data, tensor._id, tensor._view = result, next_id(), None
        if has_origin:
            pass_origin_on(inputs, tensor)
        return tensor

    def read(self, variable: Tensor) -> Tensor:
        return wrap(variable._data, variable._id)

    read_for_update = read

    def assign(self, variable: Tensor, value: Tensor) -> None:
        if type(value._data) is not np.ndarray:
            raise value._data.refusal("Assigning it to a Variable")
        self.store(variable, private(value._data) if SHARED else value._data)

    def store(self, variable: Tensor, array: Any) -> None:
        if moment := self._moment():
            moment.earlier_values.setdefault(variable._id, variable._data)
        variable._data = array

    def store_all(self, variables: Sequence[Tensor], arrays: Sequence[Any]) -> None:
        """Arrays beyond the Variables are left alone."""
        if moment := self._moment():
            for variable in variables:
                moment.earlier_values.setdefault(variable._id, variable._data)
        any(map(setattr, variables, _DATA, arrays))  # no Python code runs, so Ctrl-C cannot come between

    def freeze(self) -> Reader:
        last = self._moment()
        if last and not last.earlier_values:
            return last.read
        moment = _Moment()
        if last:
            last.next = moment
        self._moment = weakref.ref(moment)
        return moment.read

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        pass

    def check_write(self, tensor: Tensor) -> None:
        pass

    def example_number(self) -> tuple[Any, int]:
        return 0, 1

    def shortcut(self, name: str, kernel: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        return kernel(*arrays)


EAGER = Eager()
ACTIVE: ContextVar[Interpreter] = ContextVar("autotape_interpreter", default=EAGER)
active = ACTIVE.get
# Whether a backward pass is being traced. Its ops only repeat checks that the forward pass has made.
IN_BACKWARD: ContextVar[bool] = ContextVar("autotape_in_backward", default=False)


def run(op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    """Send an op down the chain. The inputs are plain tensors, as `convert.operand` makes them."""
    top = active()
    if op.overridden:
        op = OVERRIDES.get().get(op.name, op)
    if _listener_keys == top.record_keys:
        return top.apply(op, inputs, attributes)
    result = top.apply(op, inputs, attributes)
    for listener in outside_listeners(top):
        listener.overhear(op, inputs, result)
    return result


def run_one(op: Op, x: Tensor, attributes: Attributes) -> Any:
    top = active()
    if op.overridden or _listener_keys != top.record_keys:
        return run(op, (x,), attributes)
    return top.apply_one(op, x, attributes)


def run_pair(op: Op, x: Tensor, y: Tensor) -> Any:
    top = active()
    return (
        run(op, (x, y), {})
        if op.overridden or _listener_keys != top.record_keys
        else top.apply_pair(op, x, y)
    )


def outside_listeners(top: Interpreter) -> list[Listener]:
    listeners = [reference() for reference in list(LISTENERS.values())]
    return [listener for listener in listeners if listener is not None and listener not in top.records]


def release(tensor: Tensor, action: str, on_purpose: bool) -> None:
    """Tell every tape, in any thread, that the tensor's values go where no gradient can follow."""
    top = active()
    top.release(tensor, action, on_purpose)
    if not on_purpose and _listener_keys != top.record_keys:
        for listener in outside_listeners(top):
            listener.refuse_if_result(tensor)


def unobserved() -> bool:
    """Whether nothing would notice the ops run now, so that one kernel may stand in for several."""
    return active() is EAGER


def untransformed() -> bool:
    """Whether nothing records, batches or traces, though devices and diagnosis may look on."""
    top = active()
    return top is EAGER or all(link.is_passive for link in top.chain())


def is_tracing() -> bool:
    link = active()
    while link.below is not link:
        link = link.below
    return link is not EAGER


def inspected() -> bool:
    link = active()
    while not link.inspects and link.below is not link:
        link = link.below
    return link.inspects


def push(link: Interpreter) -> None:
    ACTIVE.set(link)


def leave(is_it: Callable[[Interpreter], bool]) -> None:
    """Take the topmost such link off the chain, with any tapes around it that have closed since."""
    top = active()
    while not is_it(top):
        if not getattr(top, "is_closed", False):
            raise ArgumentError("this block ends while one that began inside it is open. Nest the two.")
        top = top.below
    top = top.below
    while getattr(top, "is_closed", False):
        top = top.below
    ACTIVE.set(top)


@contextmanager
def interpreting(interpreter: Interpreter) -> Iterator[None]:
    token = ACTIVE.set(interpreter)
    try:
        yield
    finally:
        ACTIVE.reset(token)
