"""Ops that users define."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, to_array
from autotape.core.dispatch import is_tracing, run
from autotape.core.op import ZERO_SLOPE, Attributes, Family, Gradient, Op
from autotape.core.registry import add_op
from autotape.core.tensor import Array, Spec, Tensor, WeakTensor
from autotape.core.tree import flatten, tree_map
from autotape.errors import ArgumentError, ArgumentTypeError, TraceError, user_frame
from autotape.introspection.environment import Environment
from autotape.ops.declare import signature_of
from autotape.sizes.shapes import broadcast_shapes

_Parameter = inspect.Parameter


def define_op(
    name: str,
    *,
    elementwise: bool = False,
    shape: Callable[..., Any] | None = None,
    domain: Any = None,
    replace: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make the decorated function of arrays an op, and replace it by a function of tensors.

    Its positional parameters are inputs, and its keyword-only ones attributes. It returns an array, or
    a tuple of them. With `elementwise` it is scalar code, which numba compiles: its inputs broadcast,
    and it needs no rule.

    `shape` serves tracing: for each input it gets a pair with the fields `shape` and `dtype`, and it
    returns such a pair for each output. `domain` serves `check_op`: it is `(low, high)`, a `range` of
    integers, or one of those for each input.
    """
    if not isinstance(name, str):
        raise ArgumentTypeError('define_op takes the name of the op first: write @at.define_op("name")')

    def define(body: Callable[..., Any]) -> Callable[..., Any]:
        signature = _signature(body)
        fields = signature_of(signature)
        if "out" in signature.parameters:
            raise ArgumentError(
                f"the op {name!r} has a parameter `out`, the rules' name for its result. Rename it."
            )
        parameters = signature.parameters.values()
        op = Op(
            name,
            guarded_body(name, body),
            Family.ELEMENTWISE if elementwise else Family.OPAQUE,
            domain=domain,
            holomorphic=False,
            may_raise=not elementwise,
            has_effects=not elementwise,
            is_built_in=False,
            body=body,
            module=user_frame().f_globals.get("__name__"),
            defaults={
                p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is not p.empty
            },
            **fields,
        )
        if elementwise:
            scalar = _ScalarBody(op)
        else:
            op.shape_rule = (
                functools.partial(_declared_specs, shape) if shape else functools.partial(_probed_specs, op)
            )
        add_op(op, replace)
        if elementwise:
            scalar.derive_rule()

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentTypeError(f"the op {name!r}, which takes {signature}: {error}") from None
            bound.apply_defaults()
            if elementwise:
                scalar.refresh()
            return run(op, _inputs(name, bound.args), _attributes(name, bound.kwargs))

        functools.update_wrapper(call, body, updated=())
        call.__dict__.update(_op=op, __signature__=signature)
        return call

    return define


class _ScalarBody:
    """numba freezes the globals that a function reads, so the body is compiled again when they change."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self._compile()

    def _compile(self) -> None:
        from autotape.kernels.library.scalar_code import ScalarCode

        op = self._op
        assert op.body
        op.scalar_code = code = ScalarCode(op.name, op.body)
        op.shape_rule = functools.partial(_elementwise_specs, op)
        op.compute = lambda *arrays, **given: code(arrays, [given[key] for key in op.attributes])
        self._environment: Environment | None = None  # until the first call, when all its globals exist

    def refresh(self) -> None:
        if self._environment and not self._environment.is_current():
            self._compile()
            self.derive_rule()
        self._environment = self._environment or Environment(self._op.body)

    def derive_rule(self) -> None:
        """It serves the inputs that have no registered rule."""
        from autotape.api.derived_rules import derived_rule

        op, code = self._op, self._op.scalar_code

        def is_current() -> bool:
            return op.scalar_code is code and (not self._environment or self._environment.is_current())

        registered = [rule for rule in op.gradient.rules if not rule.is_derived]
        if op.gradient is not ZERO_SLOPE and all(rule.wrt is not None for rule in registered):
            op.gradient = Gradient((derived_rule(op, is_current), *registered), op.gradient.forward)


def _signature(body: Callable[..., Any]) -> inspect.Signature:
    if count := getattr(body, "nin", 0):  # a ufunc
        names = "xyz"[:count] if count <= 3 else [f"x{i}" for i in range(1, count + 1)]
        if hasattr(body, "__wrapped__"):  # numba made it from a function, whose names a rule will use
            names = list(inspect.signature(body.__wrapped__).parameters)[:count]
        return inspect.Signature([_Parameter(name, _Parameter.POSITIONAL_ONLY) for name in names])
    try:
        return inspect.signature(body.pyfunc if isinstance(body, np.vectorize) else body)
    except ValueError:  # written in C
        return inspect.Signature([_Parameter("inputs", _Parameter.VAR_POSITIONAL)])


def _inputs(name: str, args: Sequence[Any]) -> tuple[Tensor, ...]:
    """Python floats take the precision of the other inputs. Python integers stay integers."""
    try:
        items = [
            x if type(x) is float or (type(x) is WeakTensor and x.dtype.kind == "f") else operand(x)
            for x in args
        ]
    except ArgumentTypeError as error:
        raise ArgumentTypeError(
            f"an input of the op {name!r} is no array: {error} An option belongs after a `*`."
        ) from None
    floating = [np.finfo(x.dtype).dtype for x in items if type(x) is Tensor and x.dtype.kind in "fc"]
    return tuple([x if type(x) is Tensor else cast(x, np.result_type(*floating, 0.0)) for x in items])


def _attributes(name: str, given: Attributes) -> Attributes:
    """Copies, so that the backward pass sees what the forward pass saw."""
    for key, value in given.items():
        if any(isinstance(leaf, Tensor) for leaf in flatten(value)[0]):
            raise ArgumentTypeError(
                f"the attribute {key!r} of the op {name!r} holds a tensor, which could get no gradient. "
                "Make it a positional input, or pass a plain value. (at.function makes tensors of floats.)"
            )
    return tree_map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, given)


def guarded_body(name: str, body: Callable[..., Any]) -> Callable[..., Any]:
    """The body may write into its inputs and reuse its outputs: the tape shares no memory with it."""

    def own(result: Any) -> Array:
        try:
            return np.array(to_array(result))
        except ArgumentTypeError:
            raise ArgumentTypeError(
                f"the op {name!r} returned a {type(result).__name__}. Return an array, or a tuple of arrays."
            ) from None

    def compute(*arrays: Array, **attributes: Any) -> Any:
        result = body(*[array.copy() for array in arrays], **attributes)
        return tuple(map(own, result)) if isinstance(result, tuple) else own(result)

    return compute


def _elementwise_specs(op: Op, /, *inputs: Spec, **attributes: Any) -> Spec | list[Spec]:
    dtypes, several = op.scalar_code.result_dtypes(
        [x.dtype for x in inputs], [attributes[key] for key in op.attributes]
    )
    if is_tracing() and op.scalar_code.draws():
        raise TraceError(
            f"the op {op.name!r} draws random numbers, but compiled code may run such an op once, "
            "or several times. Draw them from an at.random.Generator, and pass them as an input."
        )
    specs = [Spec(broadcast_shapes(*[x.shape for x in inputs]), dtype) for dtype in dtypes]
    return specs if several else specs[0]


def _probed_specs(op: Op, /, *inputs: Spec, **attributes: Any) -> Spec | list[Spec]:
    try:
        with np.errstate(all="ignore"):
            result = op.compute(*[np.ones(*spec) for spec in inputs], **attributes)
    except Exception as error:
        raise TraceError(
            f"to learn the shape of its result, the op {op.name!r} was run on ones, and failed: {error!r}. "
            "Pass shape= to at.define_op, such as shape=lambda x: (x.shape, x.dtype)."
        ) from error
    return (
        [Spec(r.shape, r.dtype) for r in result]
        if type(result) is tuple
        else Spec(result.shape, result.dtype)
    )


def _declared_specs(shape: Callable[..., Any], /, *inputs: Spec, **attributes: Any) -> Spec | list[Spec]:
    parameters = inspect.signature(shape).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    declared = shape(*inputs, **{k: v for k, v in attributes.items() if takes_all or k in parameters})

    def is_shape(item: Any) -> bool:
        return isinstance(item, tuple | list) and all(isinstance(size, int | np.integer) for size in item)

    def parse(item: Any) -> Any:
        if is_shape(item):
            item = item, np.result_type(*[spec.dtype for spec in inputs])
        if not isinstance(item, tuple | list):
            raise ArgumentTypeError(
                f"shape= must return (shape, dtype) for each output, but returned {declared!r}"
            )
        if len(item) == 2 and is_shape(item[0]) and not isinstance(item[1], tuple | list):
            return Spec(tuple(map(int, item[0])), np.dtype(item[1]))
        return list(map(parse, item))

    return parse(declared)
