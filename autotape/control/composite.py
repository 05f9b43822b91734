"""Functions of several ops that run as one kernel eagerly, and are one node of a graph until lowering."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from autotape.control.call import call_op
from autotape.control.callee import Callee
from autotape.control.resizable import Resizable, resizable
from autotape.control.staging import Tensors
from autotape.control.timing import TimingLink
from autotape.control.varying import Axes, History
from autotape.core.convert import operand
from autotape.core.dispatch import EAGER, IN_BACKWARD, LISTENERS, active, is_tracing, may_fuse
from autotape.core.layout import is_in_c_order
from autotape.core.op import Attributes
from autotape.core.origins import pass_origin_on
from autotape.core.placement import Placement, broadcast_over, is_placed, placement_of
from autotape.core.registry import changes
from autotape.core.tensor import Spec, Tensor, TensorLike, wrap
from autotape.core.tree import Structure, flatten
from autotape.graph.elementwise_kernel import fuse
from autotape.graph.ir import Value, specs_of
from autotape.graph.tracer import trace_closed
from autotape.sizes.shapes import upper_bound
from autotape.sizes.symbolic import in_attempts

T = TypeVar("T")
# Below this many elements, the ops one by one cost less than compiling ever returns.
LARGE = 2**15
FIXED_SHAPES = 2  # so many get code for their exact sizes


def composite(*, elementwise: bool = False) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Declares a pure function of tensors, with hashable options by keyword, that gives a tensor or a tuple.

    It is compiled for its first large shapes, and then once for all. A tape keeps the inputs alone, and the
    backward pass recomputes the rest in fused loops. A caller may say by `size=` how large the work is.

    If it is `elementwise`, with results that all have the broadcast shape, one kernel serves any size, but
    only while nothing records.
    """

    def declare(f: Any) -> Any:
        name = f.__name__.strip("_")
        kernel = functools.cache(lambda: fuse(f))  # which starts the runtime

        @functools.lru_cache(maxsize=64)
        def callee_for(
            specs: tuple[Spec, ...], options: tuple[Any, ...], is_inline: bool, *context: object
        ) -> tuple[Callee, Structure]:
            if is_inline or any(map(is_placed, specs)):
                return _traced(name, functools.partial(f, **dict(options)), specs, is_inline)
            return programs_for(tuple([(len(x.shape), x.dtype) for x in specs]), options, *context).callee(
                specs
            )

        @functools.lru_cache(maxsize=64)
        def programs_for(kinds: object, options: tuple[Any, ...], *context: object) -> _Programs:
            return _Programs(functools.partial(_traced, name, functools.partial(f, **dict(options))))

        def as_one_op(
            tensors: Tensors, options: Attributes, is_inline: bool, placement: Placement | None = None
        ) -> Any:
            context = changes["registry"], placement, IN_BACKWARD.get()
            found = callee_for(tuple(specs_of(tensors)), tuple(options.items()), is_inline, context)
            return _called(*found, tensors)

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


def _traced(
    name: str, f: "functools.partial[Any]", specs: Sequence[Spec], is_inline: bool = False
) -> tuple[Callee, Structure]:
    structures = []

    def body(*tensors: Tensor) -> list[Tensor]:
        for x in tensors:
            x._data.in_c_order = True
        results, structure = flatten(f(*tensors))
        structures.append(structure)
        return results

    graph = trace_closed(body, specs, name)
    callee = Callee(name, lambda: graph, specs_of(graph.outputs), follows_layout=True)
    callee.is_inline, callee.source = is_inline, f
    return callee, structures[0]


class _Programs:
    """Those of one composite, for inputs of given ranks and dtypes."""

    def __init__(self, trace: Callable[[Sequence[Spec]], tuple[Callee, Structure]]) -> None:
        self._trace, self._history = trace, History()
        self._fixed: dict[Sequence[Spec], tuple[Callee, Structure]] = {}
        self._general: list[tuple[Axes, Resizable, Structure]] = []

    def callee(self, specs: Sequence[Spec]) -> tuple[Callee, Structure]:
        if specs in self._fixed:
            return self._fixed[specs]
        shapes = [x.shape for x in specs]
        for axes, whole, structure in self._general:
            if (symbols := axes.symbols(shapes)) and (found := whole.at(symbols)):
                return found, structure
        axes = self._history.noted(shapes)
        if len(self._fixed) < FIXED_SHAPES:
            return self._fixed.setdefault(specs, self._trace(specs))

        def general(sizes: list[Any]) -> tuple[Axes, Resizable, Structure]:
            pairs = zip(axes.shapes(shapes, sizes), specs, strict=True)
            callee, structure = self._trace([Spec(shape, x.dtype) for shape, x in pairs])
            return axes, resizable(callee), structure

        if made := in_attempts(axes.symbols(shapes) or (), general):
            self._general = [made[0], *self._general[:63]]
            return self.callee(specs)
        return self._trace(specs)


def _called(callee: Callee, structure: Structure, tensors: Tensors) -> Any:
    results = call_op(*tensors, callee=callee)
    if callee.is_inline and all(is_in_c_order(x._data) for x in tensors):
        for result, value in zip(results, callee.graph().outputs, strict=True):
            result._data.in_c_order = value.in_c_order
    for result in results:
        pass_origin_on(tensors, result)
    return structure.unflatten(results)
