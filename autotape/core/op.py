"""The declaration of an op, which is the one source of truth about it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from autotape.core.tensor import Array, Tensor
from autotape.errors import Line
from autotape.kernels.runtime.pool import NativeCall

Attributes = dict[str, Any]
Inputs = tuple[Tensor, ...]
Result = Any  # a Tensor, or for an op with several results a tuple of them
Interval = tuple[float, float] | range
Domain = Interval | Sequence[Interval] | None
ALL_MAGNITUDES = 1e-300, 1e300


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

    def __init__(self, *inputs: object, **attributes: object) -> None:
        self.inputs: tuple[Any, ...] = inputs
        self.attributes: Attributes = attributes


class ControlFlow(enum.Enum):
    """How an op runs the graphs among its attributes."""

    SCAN = enum.auto()
    COND = enum.auto()
    WHILE = enum.auto()
    CALL = enum.auto()
    REVERSE = enum.auto()  # once, with stacks of its own


@dataclass(frozen=True, eq=False)
class Rule:
    """A backward rule, or a forward one."""

    function: Callable[..., Any]
    arguments: tuple[str, ...]  # the names that follow the upstream gradient
    wrt: int | None  # the input whose gradient it returns, or None for all of them
    by_keyword: bool
    built_in: bool  # and so trusted: its results need no checks, and it has no side effects
    kernel: Callable[..., Array] | None = None  # the same on arrays, with its attributes last
    as_one_op: Callable[..., Any] | None = None  # runs a user's rule that needs values: api/opaque_rules.py
    is_derived: bool = False  # from the op's body, for as long as no rule is registered

    def called(self, first: object, arguments: Sequence[object]) -> Any:
        if self.by_keyword:
            return self.function(first, **dict(zip(self.arguments, arguments, strict=True)))
        return self.function(first, *arguments)


@dataclass(frozen=True, eq=False)
class Gradient:
    """An op's rules. Registering replaces the whole object, so a tape keeps the rules that it saw."""

    rules: tuple[Rule, ...] = ()
    forward: Rule | None = None  # from the inputs' tangents to the results'. By default it is derived.
    plans: dict[Any, Any] = field(default_factory=dict)  # the sweep's cache


ZERO_SLOPE = Gradient()


class Declared(Protocol):
    """An op, or the function that calls it."""

    @property
    def op(self) -> Op: ...


@dataclass(eq=False, slots=True)
class Op:
    """A primitive. Its rules get the attributes by keyword, and a rule that is None is left to the family."""

    name: str
    compute: Callable[..., Any]  # arrays in, an array or a tuple of arrays out
    family: Family
    inputs: tuple[str, ...]
    variadic: bool = False  # the last name stands for any number of inputs
    attributes: tuple[str, ...] = ()
    cases: Sequence[Case] = ()  # for tests, where the family does not settle shapes and attributes

    shape_rule: Callable[..., Any] | None = None  # Specs in; a Spec, or a list of them, out
    batching_rule: Callable[..., Result] | None = None  # see ops/batching.py
    placement_rule: Callable[..., list[bool]] | None = (
        None  # from which inputs are placed to which results are
    )
    axis_rule: Callable[..., int | None] | None = None  # (axis, shape, result's shape): where that axis goes
    prune_rule: Callable[..., Any] | None = None  # see graph/prune.py

    # Lowering. An op with none of these is called through Python.
    expand: Callable[..., Result] | None = None  # the same in simpler ops, which can fuse; it may give None
    # Specs in; a function that loads the kernel for compiled code to call, or None if there is none for them
    native: Callable[..., Callable[[], NativeCall] | None] | None = None
    ufunc: np.ufunc | None = None  # the same in NumPy or SciPy, whose loop serves where no formula does
    on_complex: Callable[..., Array] | None = None  # as `compute`, and faster for a large complex array
    formula: str | None = None  # the name, in kernels/, of code to inline. A reduction's joins two values.

    # Derivatives
    gradient: Gradient = field(default_factory=Gradient)
    forward_rule: Callable[..., Any] | None = None  # in the op's place: see control/pushforward.py
    linear_in: slice | None = None  # the inputs in which, together, it is linear
    bilinear: bool = False  # a product, or a sum of products, of its two inputs
    selects: bool = False  # its rules only move the upstream about, and so cannot make a NaN
    chooses: bool = False  # like max, it passes the upstream to some elements, and the others have no effect
    saturates: bool = False  # like exp, its slope is zero at a finite input only by underflow
    holomorphic: bool = True  # its rules are written without conjugates
    is_flat_on_reals: bool = False  # it has rules for the sake of complex numbers
    domain: Domain = None  # for all inputs, or for each. Its finite ends are poles.
    magnitudes: tuple[float, float] = ALL_MAGNITUDES  # for tests: where its derivatives are kept finite
    square: Callable[..., Tensor] | None = None  # for a root or a norm, its square, which is smooth at zero
    is_guess: bool = False  # see graph/guesses.py
    resolves_doubt: bool = False  # see tape/zeros/doubt.py

    # Values and views
    moves_values: bool = False  # each result is one of its inputs' elements, so it makes no NaN
    permutes: bool = False  # its result's axes lie in another order in memory
    may_copy: bool = False  # a view only if the strides allow
    is_read_only: bool = False  # a view that cannot be written into
    in_place: Callable[..., Array] | None = (
        None  # as `compute`, overwriting the first input: core/writable.py
    )
    put_back: Op | None = None  # writes a view's values into its input, given the view's attributes

    # Effects
    control_flow: ControlFlow | None = (
        None  # such an op is private, and its rule gets None for unused results
    )
    has_effects: bool = False  # two calls may differ, so it is neither folded, merged nor hoisted
    may_raise: bool = False  # for some values, so compiled code runs it even if its result is not used
    is_collective: bool = False  # all parts of a placement must run it together
    uses_stack: bool = False  # it is neither folded, merged nor moved; see graph/stack.py
    must_run: bool = False  # the compiler neither drops, merges, folds nor moves it

    # Users' ops
    is_built_in: bool = True
    body: Callable[..., Any] | None = None  # the function that was given to define_op
    module: str | None = None  # the name of the one that defined it
    defaults: Attributes = field(default_factory=dict)  # of that function's attributes
    scalar_code: Any = None  # that function in numba's hands, if it is elementwise

    line: Line | None = None  # of a copy in a graph: where the user's code called it
    overridden: int = 0  # how many override_gradient blocks are open for it, in any thread
    original: Op | None = None  # graphs and overrides hold changed copies, which all point to the declaration

    def __post_init__(self) -> None:
        self.original = self.original or self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    @property
    def op(self) -> Op:
        return self.original or self

    @property
    def holds_graphs(self) -> bool:
        return self.control_flow is not None

    def is_(self, *others: Declared) -> bool:
        """Whether it is one of these ops, or a copy of one."""
        return self.original in [other.op for other in others]


ALL_INPUTS, FIRST_INPUT = slice(None), slice(1)


def domain_of(domain: Any, position: int) -> Interval | None:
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
