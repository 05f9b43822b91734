"""Functions of several ops that run as one kernel eagerly, and are one node of a graph until lowering."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from autotape.control.call import call_op
from autotape.control.callee import Callee
from autotape.control.staging import Tensors
from autotape.control.timing import TimingLink
from autotape.core.convert import operand
from autotape.core.dispatch import EAGER, IN_BACKWARD, LISTENERS, active, is_tracing, may_fuse
from autotape.core.layout import is_in_c_order
from autotape.core.op import Attributes
from autotape.core.origins import pass_origin_on
from autotape.core.placement import Placement, broadcast_over, is_placed, placement_of
from autotape.core.registry import changes
from autotape.core.sizes import upper_bound
from autotape.core.tensor import Spec, Tensor, TensorLike, wrap
from autotape.core.tree import flatten
from autotape.graph.elementwise_kernel import fuse
from autotape.graph.ir import Value, specs_of
from autotape.graph.tracer import trace_closed

T = TypeVar("T")
# Below this many elements, the ops one by one cost less than compiling ever returns.
LARGE = 2**15


def composite(*, elementwise: bool = False) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Declares a pure function of tensors, with hashable options by keyword, that gives a tensor or a tuple.

    It is compiled once for each large shape. A tape then keeps the inputs alone, and the backward pass
    recomputes the rest in fused loops. A caller may say by `size=` how large the work is.

    If it is `elementwise`, with results that all have the broadcast shape, one kernel serves any size, but
    only while nothing records.
    """

    def declare(f: Any) -> Any:
        name = f.__name__.strip("_")
        kernel = functools.cache(lambda: fuse(f))  # which starts the runtime

        @functools.lru_cache(maxsize=64)
        def callee_for(
            specs: tuple[Spec, ...], options: tuple[Any, ...], is_inline: bool, *_: object
        ) -> _Composite:
            return _Composite(name, functools.partial(f, **dict(options)), specs, is_inline)

        def as_one_op(
            tensors: Tensors, options: Attributes, is_inline: bool, placement: Placement | None = None
        ) -> Any:
            context = changes["registry"], placement, IN_BACKWARD.get()
            return callee_for(tuple(specs_of(tensors)), tuple(options.items()), is_inline, context)(tensors)

        @functools.wraps(f)
        def call(*inputs: TensorLike, size: int | None = None, **options: object) -> Any:
            tensors, top = list(map(operand, inputs)), active()
            if elementwise and (top is EAGER or isinstance(top, TimingLink)):
                work = functools.partial(kernel(), *[x._data for x in tensors])
                results = top.run_kernel(name, work) if isinstance(top, TimingLink) else work()
                return f(*tensors) if results is None else list(map(wrap, results))
            if is_tracing():
                return as_one_op(tensors, options, True) if _is_one_node(tensors) else f(*tensors, **options)
            if (
                elementwise
                or upper_bound(tensors[0].size if size is None else size) < LARGE
                or not may_fuse()
            ):
                return f(*tensors, **options)
            # With all inputs placed, the gradients of shared ones are summed later, along with the others.
            placement = placement_of(*[x._data.shape for x in tensors])
            return as_one_op([broadcast_over(x, placement) for x in tensors], options, False, placement)

        return call

    return declare


def _is_one_node(tensors: Tensors) -> bool:
    """Not for constants, which fold, nor for tapes, batches and placed tensors, which need the single ops."""
    kinds, is_recorded = {type(x._data) for x in tensors}, active().records or LISTENERS
    return (
        kinds - {np.ndarray} == {Value} and not (is_recorded or any(map(is_placed, tensors))) and may_fuse()
    )


class _Composite(Callee):
    def __init__(self, name: str, f: Callable[..., Any], specs: Sequence[Spec], is_inline: bool) -> None:
        def body(*tensors: Tensor) -> list[Tensor]:
            for x in tensors:
                x._data.in_c_order = True
            results, self._structure = flatten(f(*tensors))
            return results

        graph = trace_closed(body, specs, name)
        super().__init__(name, lambda: graph, specs_of(graph.outputs), follows_layout=True)
        self.is_inline = is_inline

    def __call__(self, tensors: Tensors) -> Any:
        results = call_op(*tensors, callee=self)
        if self.is_inline and all(is_in_c_order(x._data) for x in tensors):
            for result, value in zip(results, self.graph().outputs, strict=True):
                result._data.in_c_order = value.in_c_order
        for result in results:
            pass_origin_on(tensors, result)
        return self._structure.unflatten(results)
