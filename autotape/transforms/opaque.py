"""A function that runs as one op, on real arrays, and is differentiated by the library that it is written in.

Its gradient is such a function too, which gives every order.
"""

import abc
import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotape.context import local
from autotape.core.dispatch import EAGER, active, interpreting, is_tracing, run
from autotape.core.op import Family, Gradient, Op, Rule
from autotape.core.sharing import memory_owner
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.errors import GradientError, TraceError
from autotape.frontend.state.session import IDLE
from autotape.graph.ir import specs_of
from autotape.graph.marks import Marks, chosen, spread
from autotape.graph.reruns import results_agree
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.tape.rule_calls import checking_rules
from autotape.transforms.boundary import is_differentiable
from autotape.transforms.reverse import vjp

Flat = Callable[..., Sequence[Any]]  # from a library's arrays to a list of them
# From an upstream for each floating-point result to the wanted gradients, with zeros where there is none.
Pullback = Callable[[Sequence[Any]], Sequence[Any]]
_SAMPLES = 256
# Set by whoever calls a function many times for one call of the user's, as a check does.
REPEATING: ContextVar[bool] = local("autotape_repeating", False)


class Library(abc.ABC):
    """A kind of array, with its way of taking gradients."""

    @abc.abstractmethod
    def varies(self, x: Any) -> bool:
        """Whether the array is floating point."""

    @abc.abstractmethod
    def peek(self, x: Any) -> Array | None:
        """Its values, unless it is being traced."""

    @abc.abstractmethod
    def vjp(self, f: Flat, inputs: Sequence[Any], wanted: Marks) -> tuple[Sequence[Any], Pullback]: ...

    @abc.abstractmethod
    def run(self, f: Flat, arrays: Sequence[Array], is_repeat: bool) -> list[Array]:
        """`f` on NumPy's arrays. A repeat is a call that the user did not write, and may change no state."""

    def specs(self, f: Flat, inputs: Sequence[Spec]) -> list[Spec]:
        return specs_of(self.run(f, [np.ones(*spec) for spec in inputs], True))


class Tensors(Library):
    def varies(self, x: Tensor) -> bool:
        return is_differentiable(x.dtype)

    def peek(self, x: Tensor) -> Array | None:
        return x._data if type(x._data) is np.ndarray else None

    def vjp(self, f: Flat, inputs: Sequence[Tensor], wanted: Marks) -> tuple[Sequence[Tensor], Pullback]:
        results: list[Tensor] = []

        def varying(*moving: Tensor) -> list[Tensor]:
            results.extend(f(*filled_in(inputs, moving, wanted)))
            return list(filter(self.varies, results))

        pullback = vjp(varying, *chosen(inputs, wanted))[1]
        return results, lambda upstreams: pullback(list(upstreams))

    def run(self, f: Flat, arrays: Sequence[Array], is_repeat: bool) -> list[Array]:
        return [y._data for y in f(*map(wrap, arrays))]


TENSORS = Tensors()


def filled_in(items: Sequence[Any], others: Sequence[Any], marks: Marks) -> list[Any]:
    """The items, with the others at the marked places."""
    return [x if other is None else other for x, other in zip(items, spread(others, marks), strict=True)]


def sampled(y: Any) -> Any:
    """Enough of a result to tell whether a second run gives the same."""
    flat = y.reshape(-1)
    return flat[:: len(flat) // _SAMPLES | 1]


def gradient_function(title: str, library: Library, f: Flat, wanted: Marks) -> Flat:
    """It takes `f`'s inputs, an upstream for each floating-point result, and those results `sampled`."""

    def gradients(*arrays: Any) -> Sequence[Any]:
        inputs, rest = arrays[: len(wanted)], arrays[len(wanted) :]
        upstreams, samples = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        results, pullback = library.vjp(f, inputs, wanted)
        require_same(title, library, results, samples)
        return pullback(upstreams)

    return gradients


def require_same(title: str, library: Library, results: Sequence[Any], samples: Sequence[Any]) -> None:
    for y, sample in zip(filter(library.varies, results), samples, strict=True):
        now, before = library.peek(sampled(y)), library.peek(sample)
        if now is not None and before is not None and not results_agree(before, now):
            raise GradientError(
                f"{title} was run again for its derivative, and gave other results. Pass random numbers "
                "and changing state as arguments, and change nothing that it reads until then."
            )


@dataclass(frozen=True)
class Kept:
    """What a forward pass has recorded, for the gradients of the marked inputs."""

    marks: Marks
    pullback: Pullback

    def shortcut(self, wanted: Marks) -> Flat | None:
        """As `gradient_function`, without running the function again. None if others are wanted."""

        def gradients(*arrays: Any) -> Sequence[Any]:
            upstreams = arrays[len(wanted) : (len(wanted) + len(arrays)) // 2]
            return chosen(spread(self.pullback(upstreams), self.marks), wanted)

        return gradients if all(chosen(self.marks, wanted)) else None


@dataclass(eq=False, repr=False)
class OpaqueCall:
    """Without `specs`, a trace asks the library for those of the results."""

    title: str
    library: Library
    function: Flat
    source: Callable[..., Any] | None  # the user's function behind it
    specs: Sequence[Spec] | None = None
    is_repeat: bool = False
    shortcut: Flat | None = None  # gives the same results, from what an eager forward pass has kept
    kept: Kept | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not self.is_repeat and not is_tracing() and all(type(x._data) is np.ndarray for x in inputs):
            records = active().records
            wanted = [any(record.is_recording(x) for record in records) for x in inputs]
            if any(wanted):
                self.shortcut = lambda *arrays: self._keeping(arrays, wanted)
        try:
            return run(replace(_OPAQUE, name=self.title, body=self.source), inputs, {"call": self})
        finally:
            if not self.is_repeat:
                self.shortcut = None  # it refers to this object, whose memory must go with the tape

    def _keeping(self, arrays: Sequence[Any], wanted: Marks) -> Sequence[Any]:
        results, pullback = self.library.vjp(self.function, arrays, wanted)
        self.kept = Kept(wanted, pullback)
        return results

    def gradient(self, inputs: Sequence[Tensor], wanted: Marks) -> "OpaqueCall":
        function = gradient_function(self.title, self.library, self.function, wanted)
        specs = specs_of(chosen(inputs, wanted))
        title = f"the gradient of {self.title}"
        shortcut = self.kept.shortcut(wanted) if self.kept else None
        return OpaqueCall(title, self.library, function, self.source, specs, True, shortcut)

    def __repr__(self) -> str:
        return self.title


@contextmanager
def _by_itself() -> Iterator[None]:
    """Out of sight of tapes, traces and the front end."""
    with interpreting(EAGER), IDLE.running(), checking_rules(None):
        yield


def _compute(*arrays: Array, call: OpaqueCall) -> tuple[Array, ...]:
    # Compiled code frees its memory, and the function may hold on to its arguments.
    safe = [x.copy() if isinstance(memory_owner(x).base, ctypes.Array) else x for x in arrays]
    with _by_itself():
        return tuple(
            call.library.run(call.shortcut or call.function, safe, call.is_repeat or REPEATING.get())
        )


def _specs(*inputs: Spec, call: OpaqueCall) -> list[Spec]:
    if call.specs is not None:
        return list(call.specs)
    try:
        with _by_itself(), np.errstate(all="ignore"):
            return call.library.specs(call.function, inputs)
    except TraceError:
        raise
    except Exception as error:
        raise TraceError(
            f"to learn the shapes of its results, {call.title} was run on ones, and failed: {error!r}"
        ) from error


def _gradients(
    g: tuple[Tensor, ...],
    inputs: tuple[Tensor, ...],
    out: tuple[Tensor, ...],
    wanted: Marks,
    call: OpaqueCall,
) -> list[Tensor | None]:
    varies = list(map(TENSORS.varies, out))
    upstreams = [u.astype(y.dtype) for u, y in zip(chosen(g, varies), chosen(out, varies), strict=True)]
    samples = [sampled(stop_gradient_op(y)) for y in chosen(out, varies)]
    return spread(call.gradient(inputs, wanted)(*inputs, *upstreams, *samples), wanted)


_OPAQUE = Op(
    "opaque_call",
    _compute,
    Family.OPAQUE,
    ("inputs",),
    variadic=True,
    attributes=("call",),
    shape_rule=_specs,
    gradient=Gradient((Rule(_gradients, ("inputs", "out", "wanted", "call"), None, False, False),)),
    holomorphic=False,
    has_effects=True,
    may_raise=True,
    is_built_in=False,
)
