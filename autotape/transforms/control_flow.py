"""Control flow over trees. Eagerly it is Python's own; in a trace it becomes one op."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.cond import staged_cond
from autotape.control.scan import staged_scan
from autotape.control.staging import Trace, trace
from autotape.control.steps import row_specs
from autotape.control.while_loop import staged_while_loop
from autotape.core.convert import PYTHON_NUMBERS, cast, number_like, operand, snapshot
from autotape.core.dispatch import is_tracing, run_unary
from autotape.core.placement import broadcast_over, placement_of
from autotape.core.tensor import Tensor, TensorLike, WeakTensor, wrap
from autotape.core.tree import Structure, describe, flatten, flatten_like, leaf_names
from autotape.errors import ArgumentError, ArgumentTypeError, TraceError
from autotape.frontend.state.session import invoke
from autotape.graph.ir import specs_of
from autotape.graph.tracer import Tracer
from autotape.introspection.libraries import title_of
from autotape.ops.numpy.checks import Again, require
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.indexing import getitem_op
from autotape.ops.numpy.shapes import stack
from autotape.sizes.shapes import static_size
from autotape.transforms.boundary import Arguments, acts_as_array, fresh, tensors_of

_LOOSE = (*PYTHON_NUMBERS, WeakTensor)


class _Mismatch(ArgumentError, TypeError):
    pass


class _Carry:
    """A loop's state. A leaf that starts as a Python number takes the dtype that the body gives it."""

    def __init__(self, init: Any, loop: str) -> None:
        tensors, self._structure = tensors_of(init, "init")
        leaves = flatten(init)[0]
        self.tensors = list(map(fresh, tensors))
        self._loose = [type(leaf) in _LOOSE for leaf in leaves]
        self._weak = [type(leaf) in (float, WeakTensor) for leaf in leaves]
        self._dtypes = [tensor.dtype for tensor in tensors]
        self._loop = loop

    def tree(self, tensors: Sequence[Tensor]) -> Any:
        pairs = zip(tensors, self._weak, strict=True)
        return self._structure.unflatten(
            [WeakTensor.of(t) if weak else wrap(t._data, t._id) for t, weak in pairs]
        )

    def accept(self, tree: Any) -> list[Tensor]:
        leaves, structure = flatten(tree)
        if structure != self._structure:
            leaves = flatten_like(self._structure, tree, f"the carry from the body of {self._loop}")
        tensors = []
        for i, leaf in enumerate(leaves):
            dtype, loose = self._dtypes[i], type(leaf) in _LOOSE
            fits = loose and np.result_type(dtype, number_like(leaf)) == dtype
            tensor = snapshot(cast(leaf, dtype) if fits else leaf)
            if self._loose[i] and not fits:
                self._dtypes[i], self._weak[i], self._loose[i] = (
                    tensor.dtype,
                    loose and tensor.dtype == float,
                    loose,
                )
            if tensor._data.shape != self.tensors[i]._data.shape or tensor._data.dtype != self._dtypes[i]:
                raise _Mismatch(
                    f"{leaf_names(self._structure, 'the carry')[i]} enters the body of {self._loop} as "
                    f"{dtype} of shape {self.tensors[i].shape}, and leaves as {tensor.dtype} of shape "
                    f"{tensor.shape}. They must match: change init, or cast the result."
                )
            tensors.append(tensor)
        return tensors

    def traced(
        self, step: Callable[..., Any], more: Sequence[Any], title: str, is_test: bool = False
    ) -> Trace:
        """The trace of `step`, once the dtypes, and which leaves are placed, have settled."""
        while True:
            before = list(self._dtypes), list(self._weak)
            traced = trace(step, [*specs_of(self.tensors), *more], Tracer(title))
            after: Sequence[Any] = self.tensors if is_test else traced.outputs
            placed = [
                broadcast_over(x, placement_of(y.shape)) for x, y in zip(self.tensors, after, strict=False)
            ]
            if before == (self._dtypes, self._weak) and all(map(operator.is_, placed, self.tensors)):
                return traced
            self.tensors = list(map(cast, placed, self._dtypes))

    def final(self, tensors: Sequence[Tensor]) -> Any:
        return self._structure.unflatten([wrap(tensor._data, tensor._id) for tensor in tensors])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`, and return the last carry and the stacked `y`.

    All three are trees. Without `xs`, `length` gives the number of steps and `x` is None. With `reverse`
    the steps run from the last row to the first, and each `y` keeps its row's place.
    """
    carry = _Carry(init, "scan")
    sequences, xs_structure = tensors_of(xs, "xs")
    length = _length(sequences, xs_structure, length)
    count, y_structure = len(carry.tensors), list[Structure]()

    def step(*tensors: Tensor) -> list[Tensor]:
        returned = invoke(f, carry.tree(tensors[:count]), xs_structure.unflatten(tensors[count:]))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise _Mismatch("the body of scan must return a pair (carry, y). If there is no y, give None.")
        ys, structure = tensors_of(returned[1], "y")
        y_structure[:] = y_structure or [structure]
        if structure != y_structure[0]:
            ys = tensors_of(flatten_like(y_structure[0], returned[1], "each step's y"), "y")[0]
        return carry.accept(returned[0]) + ys

    if is_tracing() or not length:
        body = carry.traced(step, row_specs(sequences), f"the scan over {title_of(f)}")
        state, ys = staged_scan(body, carry.tensors, sequences, length, bool(reverse))
    else:
        order, state, rows = -1 if reverse else 1, carry.tensors, []
        getitem, rests = getitem_op.op, [[slice(0, size, 1) for size in x.shape[1:]] for x in sequences]
        for i in range(length)[::order]:
            row = [
                run_unary(getitem, x, {"index": (i, *rest)}) for x, rest in zip(sequences, rests, strict=True)
            ]
            results = step(*state, *row)
            state = results[:count]
            rows.append(results[count:])
        # A Python number in init has taken the body's dtype by the last step.
        ys = [
            stack([cast(y, column[-1].dtype) for y in column[::order]]) for column in zip(*rows, strict=True)
        ]
    return carry.final(state), y_structure[0].unflatten(ys)


def _length(sequences: list[Tensor], structure: Structure, length: int | None) -> int:
    found = {} if length is None else {static_size(length, "length"): "length"}
    for position, sequence in enumerate(sequences):
        name = (
            leaf_names(structure, "xs")[position]
            if not sequence.ndim or sequence.shape[0] not in found
            else ""
        )
        if not sequence.ndim:
            raise ArgumentError(
                f"{name} is one number, with no rows to scan. Pass arrays, not lists of numbers."
            )
        found.setdefault(sequence.shape[0], name)
    if len(found) != 1 or min(found) < 0:
        given = ", ".join(f"{size} from {name}" for size, name in found.items()) or "neither xs nor length"
        raise ArgumentError(f"scan needs one length that is not negative, but got {given}")
    return min(found)


def _condition(pred: TensorLike, what: str) -> Tensor:
    tensor = operand(pred)
    if tensor.size != 1:
        raise _Mismatch(
            f"{what} must be one boolean, but has shape {tensor.shape}. Reduce it with any or all, or use "
            "at.where."
        )
    return cast(tensor.reshape(()) if tensor.ndim else tensor, np.dtype(bool))


def cond(pred: TensorLike, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` if `pred` holds, and otherwise `if_false(*operands)`. Only that one runs.

    Both return trees of the same structure, shapes and dtypes.
    """
    if not callable(if_true) or not callable(if_false):
        raise ArgumentTypeError("the branches of cond are functions. To choose between values, use at.where.")
    pred, arguments = _condition(pred, "the condition of cond"), Arguments(operands, acts_as_array)
    if type(pred._data) is np.ndarray:
        result = invoke(if_true if pred._data else if_false, *arguments.filled_with(arguments.aliases()))
        tensors, structure = tensors_of(result, "the result of cond")
        return structure.unflatten(
            map(_weak_if, tensors, [type(leaf) in _LOOSE for leaf in flatten(result)[0]])
        )

    structures: list[Structure] = []

    def traced(branch: Callable[..., Any], dtypes: dict[int, Any]) -> tuple[Trace, list[bool]]:
        loose: list[bool] = []

        def call() -> list[Tensor]:
            result = invoke(branch, *arguments.filled_with(arguments.aliases()))
            structures.append(flatten(result)[1])
            if len({(each.num_nodes, each.num_leaves) for each in structures}) > 1:
                raise _Mismatch(
                    f"the branches of cond return {describe(structures[0])} and {describe(structures[-1])}"
                )
            leaves = flatten_like(structures[0], result, "the result of each branch of cond")
            loose.extend(type(leaf) in _LOOSE for leaf in leaves)
            tensors = tensors_of(leaves, "the result of cond")[0]
            return [cast(tensor, dtypes.get(i, tensor.dtype)) for i, tensor in enumerate(tensors)]

        return trace(call, (), Tracer(f"the branch {title_of(branch)} of cond")), loose

    outcomes: list[Any] = []
    for branch in (if_true, if_false):
        try:
            outcomes.append(traced(branch, {}))
        except Exception as error:
            if any(isinstance(x, TraceError | _Mismatch) for x in (error, error.__cause__)):
                raise
            if outcomes and isinstance(outcomes[0], Exception):
                raise outcomes[0] from None
            outcomes.append(error)
    for side, outcome in enumerate(outcomes):
        if isinstance(outcome, Exception):
            other, loose = outcomes[1 - side]
            outcomes[side] = _failing(outcome, pred if side else ~pred, other), loose
    (first, first_loose), (second, second_loose) = outcomes
    dtypes = {}
    for i, (a, b) in enumerate(zip(first.outputs, second.outputs, strict=True)):
        # A Python number takes the dtype of the other branch, if that can hold it.
        kinds = [
            x.dtype.type(0).item() if loose[i] else x.dtype
            for x, loose in ((a, first_loose), (b, second_loose))
        ]
        common = np.result_type(*kinds)
        if a.shape != b.shape or any(isinstance(kind, np.dtype) and kind != common for kind in kinds):
            raise _Mismatch(
                f"the branches of cond disagree on {leaf_names(structures[0], 'the result')[i]}: {a.dtype} "
                f"of shape {a.shape}, and {b.dtype} of shape {b.shape}. They must match."
            )
        if a.dtype != b.dtype:
            dtypes[i] = common
    if dtypes:
        first, second = traced(if_true, dtypes)[0], traced(if_false, dtypes)[0]
    weak = [a and b for a, b in zip(first_loose, second_loose, strict=True)]
    return structures[0].unflatten(map(_weak_if, staged_cond(pred, first, second), weak))


def _failing(error: Exception, is_untaken: Tensor, model: Trace) -> Trace:
    """A branch that raised while it was traced does so again only when it is taken."""

    def fail() -> list[Tensor]:
        require(is_untaken, message=f"{type(error).__qualname__}: {error}", error=Again(error))
        return [zeros(value.shape, value.dtype) for value in model.outputs]

    return trace(fail, (), Tracer("a branch of cond"))


def _weak_if(tensor: Tensor, was_python_number: bool) -> Tensor:
    return WeakTensor.of(tensor) if was_python_number and tensor.dtype.kind in "fc" else tensor


def while_loop(keep_going: Callable[[Any], TensorLike], body: Callable[[Any], Any], init: Any) -> Any:
    """Run `carry = body(carry)` while `keep_going(carry)` holds, and return the last carry, a tree."""
    carry = _Carry(init, "while_loop")

    def test(*tensors: Tensor) -> list[Tensor]:
        return [_condition(invoke(keep_going, carry.tree(tensors)), "the condition of while_loop")]

    def step(*tensors: Tensor) -> list[Tensor]:
        return carry.accept(invoke(body, carry.tree(tensors)))

    while not is_tracing() and type((going := test(*carry.tensors)[0])._data) is np.ndarray:
        if not going._data:
            return carry.final(carry.tensors)
        carry.tensors = step(*carry.tensors)
    traced = carry.traced(step, (), f"the while_loop over {title_of(body)}")
    tested = carry.traced(test, (), f"the condition {title_of(keep_going)} of while_loop", True)
    return carry.final(staged_while_loop(tested, traced, carry.tensors))
