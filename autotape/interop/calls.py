"""One call across the border between two libraries, with its trees flattened away."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast, is_array_like, operand, snapshot
from autotape.core.dispatch import untransformed
from autotape.core.sharing import shared_view
from autotape.core.tensor import Array, Tensor, WeakTensor, wrap
from autotape.core.tree import Structure, flatten
from autotape.errors import ArgumentTypeError
from autotape.frontend.state.session import current
from autotape.introspection.environment import Environment
from autotape.introspection.libraries import title_of
from autotape.transforms.boundary import fresh, tensors_of
from autotape.transforms.opaque import Library, OpaqueCall, filled_in

Flatten = Callable[[Any], tuple[list[Any], Any]]  # gives the leaves, and a structure with `unflatten`


class FlatCall:
    """`f` as a function of the arrays among its arguments. Each run sets the result's `structure`."""

    def __init__(
        self,
        f: Callable[..., Any],
        arguments: tuple[list[Any], Structure],
        is_array: Callable[[object], bool],
        split: Flatten,
    ) -> None:
        leaves, self._arguments = arguments
        self._f, self._split, self._marks = f, split, list(map(is_array, leaves))
        self._others = [None if is_array(leaf) else _as_it_is_now(leaf) for leaf in leaves]

    def __call__(self, *arrays: Any) -> list[Any]:
        own = [fresh(x) if isinstance(x, Tensor) else x for x in arrays]  # `f` may write into them
        args, kwargs = self._arguments.unflatten(filled_in(self._others, own, self._marks))
        results, self.structure = self._split(self._f(*args, **kwargs))
        return results


def _as_it_is_now(leaf: object) -> object:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def as_ours(
    f: Callable[..., Any],
    library: Library,
    split: Flatten,
    is_array: Callable[[object], bool] = is_array_like,
) -> Callable[..., Any]:
    """`split` takes a result of `f` apart into the library's arrays."""
    if not callable(f):
        raise ArgumentTypeError(f"expected a function or a module, but got a {type(f).__name__}")

    made_in = weakref.ref(current())

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = flatten((args, kwargs))
        flat = FlatCall(f, arguments, is_array, split)
        results = OpaqueCall(title_of(f), library, flat, f)(*_inputs(list(filter(is_array, arguments[0]))))
        if (session := current()).reads and session is made_in():
            session.closures.append((title_of(f), Environment(f)))
        return flat.structure.unflatten(results)

    call.__name__ = title_of(f)
    return call


def _inputs(arrays: Sequence[Any]) -> list[Tensor]:
    """A Python float that is being traced takes the precision of the others."""
    tensors = list(map(operand if untransformed() else snapshot, arrays))
    is_weak = [type(x) is WeakTensor and x.dtype.kind == "f" for x in arrays]
    pairs = list(zip(tensors, is_weak, strict=True))
    dtype = np.result_type(*[x.real.dtype for x, weak in pairs if x.dtype.kind in "fc" and not weak], 0.0)
    return [cast(x, dtype) if weak else x for x, weak in pairs]


def our_results(result: Any) -> tuple[list[Tensor], Structure]:
    return tensors_of(result, "the result")


def lent(array: Array) -> Tensor:
    """A tensor over another library's memory. Writes do not reach that, and whoever keeps it takes a copy."""
    return wrap(shared_view(array))
