"""Recomputation in place of storage."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.dispatch import active, interpreting
from autotape.core.record import Record
from autotape.core.tape import GradientTape
from autotape.core.tensor import Tensor
from autotape.errors import GradientError
from autotape.ops.custom import custom_op
from autotape.ops.elementwise import stop_gradient_op
from autotape.transforms.boundary import Arguments, split_tensors, title_of
from autotape.transforms.watching import Observer, Rehearsal

_ESCAPED = (
    "the target depends on a tensor that a function under recompute_grad computed but did not return. "
    "Return it, or pass it through at.stop_gradient."
)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, run again in the backward pass so that the tape need not keep its intermediate results.

    The second run sees the same Variable values and random draws, and its assignments are dropped.
    """

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        top, arguments = active(), Arguments((args, kwargs))

        def evaluate(aliases: Sequence[Tensor]) -> tuple[list[Tensor], Callable[[Any], Any]]:
            args, kwargs = arguments.filled_with(aliases)
            return split_tensors(f(*args, **kwargs))

        reader, observer = top.freeze(), Observer(top)
        with _muted(top.records):
            aliases = arguments.aliases()
            with interpreting(observer):
                results, rebuild = evaluate(aliases)
            values = list(map(stop_gradient_op, results))
        captured = observer.captured(results)
        for variable in observer.variables.values():
            top.read(variable)  # the tapes did not see it being read
        inputs = [*arguments.tensors, *captured]
        for record in top.records:
            if not record.muted and not record.paused:
                record.note_gap(None, [tensor._id for tensor in inputs], tuple(observer.made()), _ESCAPED)

        def backward(upstreams: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
            with interpreting(Rehearsal(active(), reader)):
                aliases = arguments.aliases()
                needed = zip((*aliases, *captured), wanted[len(values) :], strict=True)
                sources = [tensor if is_wanted else None for tensor, is_wanted in needed]
                with GradientTape(watch_accessed_variables=False) as tape:
                    tape.watch(sources)
                    again = evaluate([alias.copy() for alias in aliases])[0]
            _require_same(values, again, title_of(f))
            return [*[None] * len(values), *tape.gradient(again, sources, list(upstreams), "none")]

        return rebuild(custom_op(*values, *inputs, count=len(values), backward=backward) if values else ())

    return call


@contextmanager
def _muted(records: Sequence[Record]) -> Iterator[None]:
    for record in records:
        record.muted += 1
    try:
        yield
    finally:
        for record in records:
            record.muted -= 1


def _require_same(first: Sequence[Tensor], second: Sequence[Tensor], title: str) -> None:
    def same(a: Any, b: Any) -> bool:
        if type(a) is not np.ndarray or type(b) is not np.ndarray:
            return bool(a.shape == b.shape)
        # A fused kernel may have stood in for ops in one of the runs, and round differently.
        slack = np.finfo(a.dtype).eps ** 0.5 if a.dtype.kind in "fc" else 0
        return np.array_equal(a, b) or (
            a.shape == b.shape and np.allclose(a, b, slack, slack * np.nanmax(abs(a)), equal_nan=True)
        )

    if len(first) != len(second) or not all(
        same(a._data, b._data) for a, b in zip(first, second, strict=True)
    ):
        raise GradientError(
            f"{title} gave another result when recompute_grad ran it again, so its gradient would be wrong. "
            "Draw random numbers from an at.random.Generator, and keep changing state in Variables."
        )
