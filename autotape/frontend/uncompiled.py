"""Runs a function at once, with the conversions that let tensors go where NumPy would not take them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import owned, values
from autotape.core.sharing import memory_owner
from autotape.core.tensor import WeakTensor
from autotape.core.tree import flatten
from autotape.frontend import hooks
from autotape.frontend.operations.lending import lend
from autotape.frontend.state.buffers import taken_over
from autotape.frontend.state.kinds import is_numeric_array, is_traced
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.session import Session, current, invoke


def run_uncompiled(
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    calls: OutsideCalls | None = None,
    as_tensors: bool = False,
) -> Any:
    """It gets the results of those outside calls that have been made.

    With `as_tensors`, ops see its arrays.
    """
    if calls:
        calls.rewind()
    session = Session(hooks, calls)
    arrays = [leaf for leaf in flatten((args, kwargs))[0] if is_numeric_array(leaf)]
    with session.running():
        for array in arrays if as_tensors else ():
            if array.dtype == memory_owner(array).dtype and array.flags.aligned:
                taken_over(session, array)
        if as_tensors:
            args = [
                WeakTensor.of(owned(x)) if type(x) is float else owned(x) if isinstance(x, np.number) else x
                for x in args
            ]
        unwritten = {key: tensor._data for key, (_, tensor) in session.buffers.items()}
        try:
            result = hooks.call(f, *args, **kwargs)
            return (
                lend(session, result, looks_into_objects=False)[0]
                if session.buffers or session.all_regions
                else result
            )
        finally:
            given = {id(memory_owner(array)) for array in arrays}
            for key, (array, tensor) in session.buffers.items():
                if tensor._data is not unwritten.get(key) and (key in given or not is_traced(tensor)):
                    array[...] = (
                        values(tensor, "Writing it into a NumPy array", False)
                        if key in given
                        else tensor._data
                    )


def caller_for_later(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that a backward pass calls. It is then converted if it would be now."""
    session = current()
    if session.hooks is None:
        return function
    session.later.append(function)
    return functools.partial(call_as_written, function)


def call_as_written(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """With the conversions of `at.function`, whether or not that is around the call."""
    return invoke(function, *args, **kwargs) if current().hooks else run_uncompiled(function, args, kwargs)
