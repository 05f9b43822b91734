"""The tables of ops and of their backward rules. Built-in ops and users' ops share them."""

import copy
import difflib
import enum
import importlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from autotape.errors import ArgumentError, ArgumentTypeError, UnknownOpError
from autotape.kernels.building import BUILDING

F = TypeVar("F", bound=Callable[..., Any])
Shape = tuple[int, ...]
Attributes = dict[str, Any]


class Spec(tuple[Shape, np.dtype[Any]]):
    """A shape and a dtype, without values. It is no named tuple, so that it is a leaf of trees."""

    __slots__ = ()

    def __new__(cls, shape: Shape, dtype: np.dtype[Any]) -> "Spec":
        return tuple.__new__(cls, (shape, dtype))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    @property
    def shape(self) -> Shape:
        return self[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self[1]

    def __repr__(self) -> str:
        return f"Spec(shape={self.shape}, dtype={self.dtype})"


class Family(enum.Enum):
    """How an op's output relates to its inputs, which settles how it is inferred, batched and fused."""

    ELEMENTWISE = enum.auto()  # inputs broadcast
    REDUCTION = enum.auto()  # one input; attributes `axis` (a sorted tuple) and `keepdims`
    ALONG_AXIS = enum.auto()  # one input, whose shape the output keeps; attribute `axis` (an int)
    VIEW = enum.auto()  # one input, whose memory the output may share
    GATHER = enum.auto()  # moves elements from place to place
    STACKED = enum.auto()  # acts on the last axes; all inputs and outputs have the same leading ones
    CONTRACTION = enum.auto()
    OPAQUE = enum.auto()


class Case:
    """Inputs for an op's tests: a tuple is the shape of random values, anything else a fixed array."""

    def __init__(self, *inputs: Any, **attributes: Any) -> None:
        self.inputs = inputs
        self.attributes = attributes


@dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[..., Any]
    arguments: tuple[str, ...]  # the names that follow the upstream gradient
    wrt: int | None  # the input whose gradient it returns, or None for all of them
    by_keyword: bool
    built_in: bool  # and so trusted: its results need no checks, and it has no side effects


@dataclass(frozen=True, eq=False)
class Gradient:
    """An op's rules. Registering replaces the whole object, so a tape keeps the rules that it saw."""

    rules: tuple[Rule, ...] = ()
    plans: dict[Any, Any] = field(default_factory=dict)  # the sweep's cache


ZERO_SLOPE = Gradient()


@dataclass(eq=False, slots=True)
class Op:
    """The declaration of a primitive."""

    name: str
    compute: Callable[..., Any]  # arrays in, an array or a tuple of arrays out
    family: Family
    inputs: tuple[str, ...]
    variadic: bool = False  # the last name stands for any number of inputs
    attributes: tuple[str, ...] = ()
    infer: Callable[..., Any] | None = None  # Specs in, Specs out; None leaves it to the family
    expand: Callable[..., Any] | None = None  # the same in simpler ops, which can fuse; it may give None
    native: Callable[..., Any] | None = None  # Specs in; the kernel that compiled code calls
    domain: Any = None  # (low, high) or a range of integers, or one for each input. See poles.py.
    cases: Sequence[Case] = ()  # needed where the family does not settle shapes and attributes
    selects: bool = False  # its rules only move the upstream about, and so cannot make a NaN
    chooses: bool = False  # like max, it passes the upstream to some elements, and the others have no effect
    saturates: bool = False  # like exp, its slope is zero at a finite input only by underflow
    bilinear: bool = False  # a product, or a sum of products, of its two inputs
    # For a root or a norm: from its inputs and attributes to its square, which has no pole or kink at zero.
    square: Callable[..., Any] | None = None
    is_guess: bool = False  # see guesses.py
    resolves_doubt: bool = False  # see doubt.py
    may_raise: bool = False  # for some values, so compiled code runs it even if its result is not used
    runs_graphs: bool = False  # a loop, branch or call: private, and its rule gets None for unused outputs
    # From which inputs are parallel, and the attributes, to which outputs are. None means all, if any is.
    placement: Callable[..., list[bool]] | None = None
    meets: bool = False  # all replicas must run it together
    must_run: bool = False  # the compiler neither drops, merges, folds nor moves it
    holomorphic: bool = True  # its rules are written without conjugates
    body: Callable[..., Any] | None = None  # a user's function, as it was given to define_op
    defaults: Attributes = field(default_factory=dict)  # of that function's attributes
    scalar_code: Any = None  # that function in numba's hands, if it is elementwise
    gradient: Gradient = field(default_factory=Gradient)
    overridden: int = 0  # how many override_gradient blocks are open for it, in any thread


def domain_of(domain: Any, position: int) -> tuple[float, float] | range | None:
    """An op's domain for one input. The last one given also serves any further inputs."""
    if domain is None or isinstance(domain, range) or all(np.isscalar(end) for end in domain):
        return domain
    return domain[min(position, len(domain) - 1)]


def internal_op(
    name: str,
    compute: Callable[..., Any],
    family: Family,
    rule: Callable[..., Any],
    needs: tuple[str, ...] = (),
    **fields: Any,
) -> Op:
    """An op that only moves values about, and stays out of the registry. `rule` names what it `needs`."""
    gradient = Gradient((Rule(rule, needs, None, False, True),))
    return Op(
        name, compute, family, ("inputs",), True, selects=True, holomorphic=False, gradient=gradient, **fields
    )


OPS: dict[str, Op] = {}
# The public functions, by their NumPy names. Tensor's methods and NumPy's protocols look here.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
# Public modules that declare their ops and functions when they are first used.
LAZY_MODULES = ("fft", "linalg", "special", "stats")
# "registry" counts replaced ops and rules, which outdate compiled code; "built-in rules" counts those alone.
changes: Counter[str] = Counter()
OVERRIDES: ContextVar[Mapping[str, Op]] = ContextVar("autotape_overrides", default={})  # noqa: B039


def load_lazy_modules(*names: str) -> None:
    """These of them, or else all."""
    for name in names or LAZY_MODULES:
        with BUILDING:
            importlib.import_module(f"autotape.{name}")


def find_op(name: str) -> Op:
    if name not in OPS:
        load_lazy_modules()
    if name in OPS:
        return OPS[name]
    if not isinstance(name, str):
        raise ArgumentTypeError(f"expected the name of an op, as a string, but got {name!r}")
    if name in FUNCTIONS:
        raise UnknownOpError(
            f"{name!r} is a composite or an alias, and has no rule of its own. "
            "Wrap the call in at.custom_gradient, or name one of at.registered_ops()."
        )
    close = difflib.get_close_matches(name, OPS, 1)
    hint = f"Did you mean {close[0]!r}?" if close else "Define it with at.define_op first."
    raise UnknownOpError(f"no op is named {name!r}. {hint}")


def registered_ops() -> list[str]:
    """The names of all ops, built-in and user-defined."""
    load_lazy_modules()
    return sorted(name for name, op in OPS.items() if not op.runs_graphs)


def add_op(op: Op, replace: bool = False) -> None:
    if old := OPS.get(op.name):
        redefined = old.body and op.body and _same_function(old.body, op.body)
        if not (replace or redefined):
            raise ArgumentError(f"an op named {op.name!r} exists. Pick another name, or pass replace=True.")
        # The rules of another function would give a wrong gradient.
        if redefined and (old.inputs, old.attributes) == (op.inputs, op.attributes):
            op.gradient = old.gradient if old.gradient is ZERO_SLOPE else Gradient(old.gradient.rules)
        changes["registry"] += 1
    OPS[op.name] = op


def register_gradient(name: str, *, wrt: str | None = None, replace: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the backward rule of the op `name`.

    The rule takes the upstream gradient and then, by name, any of the op's inputs and attributes, or
    `out`. Only those are saved. It returns one gradient per input, or with `wrt` that input's alone.
    """
    op = find_op(name)

    def register(function: F) -> F:
        rule = _parse_rule(op, function, wrt)
        old = op.gradient.rules
        rivals = [r for r in old if r.wrt is None or rule.wrt is None or r.wrt == rule.wrt]
        redefines = rivals and all(_same_function(r.function, function) for r in rivals)
        if (rivals or op.gradient is ZERO_SLOPE) and not (replace or redefines):
            raise ArgumentError(
                f"{name!r} already has a gradient. Pass replace=True to replace it, "
                "or use at.override_gradient for one block."
            )
        if old or not rule.built_in:
            changes["registry"] += 1
        changes["built-in rules"] += not rule.built_in and not op.body
        # A rule for one input leaves an earlier rule for all of them in charge of the others.
        kept = [r for r in old if rule.wrt is not None and r.wrt != rule.wrt]
        op.gradient = Gradient((*kept, rule))
        return function

    return register


def not_differentiable(name: str, *, replace: bool = False) -> None:
    """Declare that no gradient flows through the op `name`, as none does through `round`."""
    op = find_op(name)
    if op.gradient.rules and not replace:
        raise ArgumentError(f"{name!r} already has a gradient. Pass replace=True to drop it.")
    changes["registry"] += 1
    changes["built-in rules"] += not op.body
    op.gradient = ZERO_SLOPE


@contextmanager
def override_gradient(name: str, rule: Callable[..., Any]) -> Iterator[None]:
    """Use `rule` as the backward rule of the `name` ops that are recorded inside the block."""
    op = find_op(name)
    variant = copy.copy(op)
    variant.gradient = Gradient((_parse_rule(op, rule, None),))
    with overriding({**OVERRIDES.get(), name: variant}):
        yield


@contextmanager
def overriding(variants: Mapping[str, Op]) -> Iterator[None]:
    """Inside the block, these ops, and no others, stand in for the registered ones."""
    ops = [OPS[name] for name in variants]
    token = OVERRIDES.set(variants)
    for op in ops:
        op.overridden += 1
    try:
        yield
    finally:
        for op in ops:
            op.overridden -= 1
        OVERRIDES.reset(token)


def _parse_rule(op: Op, function: Callable[..., Any], wrt: str | None) -> Rule:
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise ArgumentError(
            f"a rule for {op.name!r} takes the upstream gradient and then names what it needs, "
            "without *args or **kwargs"
        )
    offered = [*op.inputs, *op.attributes, "out"]
    # Built-in rules may also ask for the inputs' shapes, and for which gradients are wanted.
    built_in = (getattr(function, "__module__", None) or "").startswith("autotape.gradients.")
    known = [*offered, "shapes", "wanted"] if built_in else offered
    for parameter in parameters[1:]:
        if parameter.name not in known and parameter.default is parameter.empty:
            raise ArgumentError(
                f"the rule for {op.name!r} names {parameter.name!r}, which the op does not have. "
                f"After the upstream gradient it may name: {', '.join(offered)}."
            )
    if wrt is not None and wrt not in op.inputs:
        raise ArgumentError(f"{op.name!r} has no input {wrt!r}. Its inputs are: {', '.join(op.inputs)}.")
    names = tuple(p.name for p in parameters[1:] if p.name in known)
    by_keyword = len(names) < len(parameters) - 1 or any(p.kind is p.KEYWORD_ONLY for p in parameters)
    return Rule(function, names, None if wrt is None else op.inputs.index(wrt), by_keyword, built_in)


def _same_function(old: Any, new: Any) -> bool:
    """Whether `new` is `old` defined again, as when a notebook cell is run twice."""
    if old is new:
        return True
    names = [(getattr(f, "__module__", None), getattr(f, "__qualname__", None)) for f in (old, new)]
    if names[0] != names[1] or names[0][1] is None:
        return False
    # Lambdas and throwaway names are shared by unrelated functions.
    return old.__name__ not in ("<lambda>", "_") or bool(old.__code__ == new.__code__)
