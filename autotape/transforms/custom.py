"""Functions with a hand-written gradient.

The function runs as usual, on aliases of its arguments, and outer tapes record it, so that `backward`
can be differentiated through whatever it uses. Its results then pass through an op that sends their
gradients to `backward` in place of the recorded ops.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, ModuleType
from typing import Any

import numpy as np

from autotape.control.vmap_axis import Batched
from autotape.core.convert import owned, snapshot
from autotape.core.dispatch import active, example_number, interpreting
from autotape.core.interpreter import VariableLink
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, describe, flatten, leaf_names, tree_map
from autotape.core.variable import Variable
from autotape.errors import ArgumentTypeError, GradientError
from autotape.frontend.state.session import invoke
from autotape.frontend.uncompiled import caller_for_later
from autotape.introspection import closures
from autotape.introspection.libraries import title_of
from autotape.ops.custom import CustomRule, custom_op
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.tape.leaks import LeakWatch, first_order_only
from autotape.tape.record import as_ids
from autotape.tape.rule_calls import call_rule
from autotape.transforms.boundary import Arguments, tensors_of
from autotape.transforms.observers import Observer, Past


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `f(*args, **kwargs) -> (value, backward)` as a function that returns `value`.

    `backward` takes the upstream gradient, in the structure of `value`, and returns one gradient for
    each positional argument. If it has a parameter `variables`, it gets the trainable Variables that `f`
    read, and returns `(gradients of the arguments, gradients of the variables)`.
    """

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args)
        kwargs = tree_map(_as_it_is_now, kwargs) if kwargs else kwargs
        observer = Observer(active())
        aliases = arguments.aliases()
        alias_ids = {alias._id for alias in aliases}
        with interpreting(observer):
            returned = invoke(f, *arguments.filled_with(aliases), **kwargs)
            if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
                raise ArgumentTypeError(
                    f"{title_of(f)} has a custom gradient, so it must return (value, backward)"
                )
            values, structure = tensors_of(returned[0], f"the value of {title_of(f)}")
        captured = observer.captured(values, differentiably=True)
        if (
            not any(type(x._data) is Batched for x in (*values, *arguments.tensors))
            and example_number()[1] > 1
        ):
            # vmap must learn that `backward` differs between examples, even if the value does not.
            held = [x for x in closures.tensors_in(returned[1]) if type(x._data) is Batched]
            captured += map(stop_gradient_op, held)
        leaves = flatten(returned[0])[0]
        backward = _Backward(title_of(f), returned[1], arguments, structure, captured, observer.variables)
        if observer.leaked and _holds_plain_values(returned[1], leaves, observer, alias_ids):
            backward.leaked = observer.leaked
        rule = CustomRule(backward, title_of(f))
        results = custom_op(*values, *arguments.tensors, *captured, count=len(values), backward=rule)
        for leaf, result in zip(leaves, results, strict=True):
            # Where `backward` uses the value, higher derivatives then follow the custom rule too.
            if type(leaf) is Tensor and leaf._id > observer.first_id and leaf._id not in alias_ids:
                leaf._data, leaf._id, leaf._view = result._data, result._id, None
        return structure.unflatten(results)

    return call


def _as_it_is_now(leaf: Any) -> Any:
    return snapshot(leaf) if type(leaf) is Tensor else leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _holds_plain_values(backward: Any, results: list[Any], observer: Observer, aliases: set[int]) -> bool:
    """Whether `backward` may use numbers that were computed off the tape, other than returned tensors."""
    sound = set(aliases)
    for position, entry in enumerate(observer.entries):
        if position < observer.entries_before_leak or all(
            i in sound or 0 != i < observer.first_id for i in entry.input_ids
        ):
            sound.update(as_ids(entry.output_ids))
    sound.update(result._id for result in results if isinstance(result, Tensor))

    def is_plain(leaf: Any) -> bool:
        if isinstance(leaf, Tensor):
            return leaf._id > observer.first_id and leaf._id not in sound and leaf.dtype.kind in "fc"
        if isinstance(leaf, np.ndarray | np.generic):
            return leaf.dtype.kind in "fc"
        return not isinstance(leaf, int | str | type | ModuleType | np.ufunc | np.dtype | BuiltinFunctionType)

    return any(map(is_plain, closures.held_by(backward)))


class _Backward:
    """Calls the user's `backward`, and checks what it returns."""

    def __init__(
        self,
        title: str,
        function: Callable[..., Any],
        arguments: Arguments,
        structure: Structure,
        captured: list[Tensor],
        read: dict[int, Any],
    ) -> None:
        self._title = title
        self._function, self._structure, self._call = function, structure, caller_for_later(function)
        self._arguments = arguments.structure
        self._positions = arguments.positions
        self._shapes = [tensor.shape for tensor in arguments.tensors]
        self._captured = [read.get(tensor._id, tensor) for tensor in captured]
        self._reader = active().nearest(VariableLink).freeze()
        self.leaked: list[Tensor] = []

    def __call__(self, upstreams: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
        parameters = inspect.signature(self._function).parameters
        variables = [item for item in self._captured if isinstance(item, Variable) and item.trainable]
        options = {"variables": variables} if "variables" in parameters else {}
        served = {variable._id for variable in options.get("variables", ())}
        for item, is_wanted in zip(self._captured, wanted[len(wanted) - len(self._captured) :], strict=True):
            if is_wanted and item._id not in served:
                raise self._capture_error(item)

        upstream = self._structure.unflatten([g.copy() for g in upstreams])
        positional = [
            p for p in parameters.values() if p.kind is not p.KEYWORD_ONLY and p.name != "variables"
        ]
        # As in TensorFlow, several outputs may also come as one argument each.
        spread = isinstance(upstream, tuple | list) and (
            sum(p.default is p.empty for p in positional) > 1
            or any(p.kind is p.VAR_POSITIONAL for p in positional)
        )
        watch = LeakWatch(Past(active(), self._reader))
        with interpreting(watch):
            call = functools.partial(self._call, *(upstream if spread else [upstream]), **options)
            returned = call_rule(self._title, upstream, call)
            of_variables: Any = ()
            if served or (options and _is_pair_with_empty_list(returned)):
                returned, of_variables = self._split(returned, len(variables))
            found = self._of_arguments(returned)
            by_id = {
                variable._id: self._checked(part, variable.shape, variable._title())
                for variable, part in zip(variables, of_variables, strict=False)
            }
        found += [by_id.get(item._id) for item in self._captured]
        leaked = self.leaked + watch.leaked
        guarded = [None if g is None else first_order_only(g, leaked, self._title) for g in found]
        return [*[None] * len(upstreams), *guarded]

    def _split(self, returned: Any, count: int) -> Any:
        if not (
            isinstance(returned, tuple | list)
            and len(returned) == 2
            and isinstance(returned[1], tuple | list)
            and len(returned[1]) == count
        ):
            raise GradientError(
                f"the backward function of {self._title} takes `variables`, so it must return a pair: the "
                f"gradients of the arguments, and a list of those of the {count} Variable(s)."
            )
        return returned

    def _of_arguments(self, returned: Any) -> list[Tensor | None]:
        trees = self._arguments.children()
        several = isinstance(returned, tuple | list)
        attempts = [[returned]] if len(trees) == 1 or not several else []
        for attempt in attempts + ([returned] if several else []):
            parts = _aligned(trees, attempt)
            # Trailing arguments that are no tensors, such as `self` or an option, need no gradient.
            if parts is not None and len(parts) > max(self._positions, default=-1):
                parts = [parts[position] for position in self._positions]
                if not any(isinstance(part, tuple | list) for part in parts):
                    break
        else:
            parts = list(returned) if several else [returned]  # or one for each tensor, as in TensorFlow
            if len(parts) != len(self._positions):
                raise GradientError(
                    f"the backward function of {self._title} returned {describe(flatten(returned)[1])}, but "
                    f"the positional arguments are {describe(self._arguments)}. Return one gradient for "
                    "each, in the same structure, with None where there is none."
                )
        names = leaf_names(self._arguments, "args")
        return [
            self._checked(part, shape, names[position])
            for part, shape, position in zip(parts, self._shapes, self._positions, strict=True)
        ]

    def _checked(self, part: Any, shape: tuple[int, ...], name: str) -> Tensor | None:
        if part is None:
            return None
        tensor = owned(part)
        if tensor.shape != shape:
            raise GradientError(
                f"the backward function of {self._title} returned shape {tensor.shape} for {name}, which "
                f"has shape {shape}. Return that shape; if the argument was broadcast, sum over those axes."
            )
        return tensor.copy()

    def _capture_error(self, item: Any) -> GradientError:
        is_variable = isinstance(item, Variable)
        what = item._title() if is_variable else f"a watched tensor of shape {item.shape}"
        also = ", or give `backward` a parameter `variables`" if is_variable and item.trainable else ""
        return GradientError(
            f"{self._title} has a custom gradient, and captures {what} from its closure or a keyword "
            f"argument, for which `backward` gives no gradient. Pass it as a positional argument{also}. "
            "If it should get no gradient, use it through at.stop_gradient."
        )


def _is_pair_with_empty_list(returned: Any) -> bool:
    return (
        isinstance(returned, tuple | list)
        and len(returned) == 2
        and isinstance(returned[1], tuple | list)
        and not returned[1]
    )


def _aligned(trees: Sequence[Structure], gradients: Sequence[Any]) -> list[Any] | None:
    """One item for each leaf of the first arguments, or None if the gradients do not fit them."""
    if len(gradients) > len(trees):
        return None
    parts = []
    for tree, gradient in zip(trees, gradients, strict=False):
        if gradient is None:
            parts += [None] * tree.num_leaves
        elif tree.is_leaf():
            parts.append(gradient)
        else:
            keyed = isinstance(gradient, dict) or not isinstance(gradient, tuple | list)
            try:
                children = tree.one_level().flatten_up_to(gradient) if keyed else gradient  # type: ignore[union-attr]
            except ValueError:
                return None
            inner = _aligned(tree.children(), children) if len(children) == tree.num_children else None
            if inner is None:
                return None
            parts += inner
    return parts
