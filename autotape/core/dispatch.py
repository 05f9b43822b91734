"""Sends ops down the active chain of interpreters. Its end computes them, unless it is a tracer."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from autotape.context import local
from autotape.core.interpreter import ExampleLink, GuardLink, Interpreter, Listener, Reader, VariableLink
from autotape.core.op import Attributes, Inputs, Op, Result
from autotape.core.origins import pass_origin_on
from autotape.core.placement import placement_of
from autotape.core.registry import OVERRIDES, changes
from autotape.core.sharing import SHARED, private
from autotape.core.tensor import Array, Placeholder, Tensor, next_id, wrap
from autotape.core.writable import write_unseen
from autotape.errors import ArgumentError

_new, _DATA = object.__new__, itertools.repeat("_data")


# Records that must learn of ops outside their own chain, so that no gradient is lost in silence.
LISTENERS: dict[int, weakref.ref[Listener]] = {}
_listener_keys = LISTENERS.keys()


class _Moment:
    """The values that Variables had at some point, noted as they are assigned afterwards."""

    def __init__(self) -> None:
        self.earlier_values: dict[int, Array] = {}
        self.next: _Moment | None = None

    def read(self, variable: Tensor) -> Tensor:
        moment: _Moment | None = self
        while moment and variable._id not in moment.earlier_values:
            moment = moment.next
        return wrap(moment.earlier_values[variable._id] if moment else variable._data, variable._id)


class Eager(VariableLink, GuardLink, ExampleLink):
    """The end of the chain: it computes."""

    __slots__ = ("_moment",)
    is_passive = True

    def __init__(self) -> None:
        self.below = self
        self.records, self.record_keys = (), frozenset()
        # Weak, so that old values are kept only while someone may still ask for them.
        self._moment: Callable[[], _Moment | None] = lambda: None

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        arrays, has_origin = [], False
        for tensor in inputs:
            data = tensor._data
            if type(data) is not np.ndarray:
                return _on_placement(op, inputs, attributes, data)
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

    def store(self, variable: Tensor, array: Array) -> None:
        if moment := self._moment():
            moment.earlier_values.setdefault(variable._id, variable._data)
        variable._data = array

    def store_all(self, variables: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        """Arrays beyond the Variables are left alone."""
        if moment := self._moment():
            for variable in variables:
                moment.earlier_values.setdefault(variable._id, variable._data)
        any(map(setattr, variables, _DATA, arrays))  # no Python code runs, so Ctrl-C cannot come between

    def store_part(self, variable: Tensor, write: Callable[[Array], object]) -> None:
        """In place, if nothing else holds the Variable's array."""
        if moment := self._moment():
            moment.earlier_values.setdefault(variable._id, variable._data)
        write_unseen(variable, write)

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


def _on_placement(op: Op, inputs: Inputs, attributes: Attributes, placeholder: Placeholder) -> Result:
    placement = placement_of(*[x._data.shape for x in inputs])
    if placement is None or not placeholder.is_concrete:
        raise placeholder.refusal(f"Computing {op.name}")
    result = placement.compute(op, [x._data for x in inputs], attributes)
    return tuple(map(wrap, result)) if type(result) is tuple else wrap(result)


EAGER = Eager()
NO_ATTRIBUTES: Attributes = {}
ACTIVE: ContextVar[Interpreter] = local("autotape_interpreter", EAGER)
active = ACTIVE.get
# Whether a backward pass is being traced. Its ops only repeat checks that the forward pass has made.
IN_BACKWARD: ContextVar[bool] = local("autotape_in_backward", False)


def run(op: Op, inputs: Inputs, attributes: Attributes) -> Result:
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


def run_unary(op: Op, x: Tensor, attributes: Attributes) -> Tensor:
    """`run`, for an op that may take a link's `shortcut`."""
    result = active().shortcut(op, attributes, x)
    return run(op, (x,), attributes) if result is None else result


def run_binary(op: Op, x: Tensor, y: Tensor) -> Tensor:
    result = active().shortcut(op, NO_ATTRIBUTES, x, y)
    return run(op, (x, y), {}) if result is None else result


def outside_listeners(top: Interpreter) -> list[Listener]:
    listeners = [reference() for reference in list(LISTENERS.values())]
    return [listener for listener in listeners if listener is not None and listener not in top.records]


def report_derivatives(origins: Sequence[Tensor | None], derivatives: Sequence[Tensor | None]) -> None:
    """To the tapes of other threads, which have seen no ops lead from the ones to the others."""
    before, after = (tuple([x for x in some if x is not None]) for some in (origins, derivatives))
    for listener in outside_listeners(active()):
        listener.overhear_derivatives(before, after)


def release(tensor: Tensor, action: str, on_purpose: bool) -> None:
    """Tell every tape, in any thread, that the tensor's values go where no gradient can follow."""
    top = active()
    top.nearest(GuardLink).release(tensor, action, on_purpose)
    if not on_purpose and _listener_keys != top.record_keys:
        for listener in outside_listeners(top):
            listener.refuse_if_result(tensor)


def unobserved() -> bool:
    """Whether the chain is empty, so that IDs do not matter."""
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


def is_inspected() -> bool:
    """Whether a device or diagnosis must see single ops."""
    link = active()
    while not link.inspects and link.below is not link:
        link = link.below
    return link.inspects


def may_fuse(has_own_rule: bool = False) -> bool:
    """Whether one op may stand for several. Not if a user's rule, a device or diagnosis must reach those."""
    return not (is_inspected() or OVERRIDES.get() or (has_own_rule and changes["built-in rules"]))


def example_number(top: Interpreter | None = None) -> tuple[Tensor | int, int]:
    return (top or active()).nearest(ExampleLink).example_number()


def beneath(link: Interpreter) -> Interpreter:
    """A chain for a link's own ops. They start below it, but in the context of all tapes."""
    chain, top = Interpreter(link.below), active()
    chain.records, chain.record_keys = top.records, top.record_keys
    return chain


def push(link: Interpreter) -> None:
    ACTIVE.set(link)


def leave(is_it: Callable[[Interpreter], bool]) -> None:
    """Take the topmost such link off the chain, with any tapes around it that have closed since."""
    top = active()
    while not is_it(top):
        if not top.is_closed:
            raise ArgumentError("this block ends while one that began inside it is open. Nest the two.")
        top = top.below
    top = top.below
    while top.is_closed:
        top = top.below
    ACTIVE.set(top)


@contextmanager
def interpreting(interpreter: Interpreter) -> Iterator[None]:
    token = ACTIVE.set(interpreter)
    try:
        yield
    finally:
        ACTIVE.reset(token)
