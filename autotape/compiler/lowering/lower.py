"""Turns a simplified graph into stages and steps, in the program's order."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from autotape.compiler.lowering import storing
from autotape.compiler.lowering.blocks import is_tiny, nest_for
from autotape.compiler.lowering.elements import Elements
from autotape.compiler.lowering.expressions import Buffer, Expressions, Layout, domain_of, walk
from autotape.compiler.lowering.natives import native_step
from autotape.compiler.lowering.products import product_steps
from autotape.compiler.lowering.steps import Callback, Control, Copy, Plan, Stage, Step
from autotape.compiler.passes.checkpoints import LoopParts
from autotape.compiler.passes.merging import split_axes
from autotape.core.op import ControlFlow
from autotape.core.tensor import Shape
from autotape.graph.ir import Graph, Node, Value
from autotape.kernels.codegen.formulas import is_native
from autotape.kernels.library.strided import Strided
from autotape.ops.numpy.indexing import Slices, sliced_shape
from autotape.ops.numpy.shapes import reshape_op
from autotape.ops.numpy.windows import ADD_WINDOW, sliced_window
from autotape.sizes.symbolic import estimating, has_sizes

Lowered = tuple[list[Buffer], list[Stage | Step], list[Buffer]]


def lower(
    graph: Graph, expressions: Expressions, plan_for: Callable[[Graph], Plan], strided: Strided = ()
) -> Lowered:
    """The buffers of the inputs, what to do, and the buffers of the outputs."""
    return _Lowering(graph, expressions, plan_for).run(strided)


class _Lowering:
    def __init__(self, graph: Graph, expressions: Expressions, plan_for: Callable[[Graph], Plan]) -> None:
        self.graph, self.plan_for = graph, plan_for
        self.kinds = {node: storing.kind_of(node) for node in graph.nodes}
        self.elements = Elements(self.kinds, expressions)
        self.layouts = self.elements.layouts
        self.items: list[Stage | Step] = []
        self.copies: dict[Value, Layout] = {}

    def run(self, strided: Strided) -> Lowered:
        graph, stored = self.graph, storing.stored_values(self.graph, self.kinds)
        inputs = [self.allocate(value) for value in graph.inputs]
        for position, strides in strided:
            value = graph.inputs[position]
            span = 1 + sum((size - 1) * step for size, step in zip(value.shape, strides, strict=True))
            inputs[position] = Buffer(span, value.dtype)
            self.layouts[value] = Layout(inputs[position], value.shape, strides)
        outputs = [Buffer(value.size, value.dtype) for value in graph.outputs]
        for node, kind in self.kinds.items():
            start = len(self.items)
            if handler := self._BY_KIND.get(kind):
                handler(self, node)
            for value in filter(stored.__contains__, node.outputs):
                self.layouts[value] = self.computed(value)
            self.credit(node, start)
        for value, buffer in zip(graph.outputs, outputs, strict=True):
            start = len(self.items)
            self.fill(buffer, value)
            self.credit(self.elements.producers.get(value), start)
        return inputs, self.items, outputs

    def credit(self, node: Node | None, start: int) -> None:
        """Tells profiles and pictures which op the items from `start` on are for."""
        for position, item in enumerate(self.items[start:], start):
            if isinstance(item, Stage):
                self.items[position] = item._replace(origin=item.origin or node)
            elif node and not isinstance(item, Copy):
                item.origins = (node,)

    def allocate(self, value: Value) -> Buffer:
        self.layouts[value] = Layout.whole(Buffer(value.size, value.dtype), value.shape)
        return self.layouts[value].buffer

    def write(self, value: Value, place: Layout, **how: Any) -> None:
        """A stage that puts each element of the value at its place."""
        domain, index = domain_of(value.shape)
        element = self.elements.of(value, index, domain)
        self.items.append(Stage(domain, element, place.buffer, place.offset(index, len(domain)), **how))

    def computed(self, value: Value) -> Layout:
        layout = Layout.whole(Buffer(value.size, value.dtype), value.shape)
        self.write(value, layout, origin=self.elements.producers.get(value))
        return layout

    def place(self, value: Value, contiguous: bool = False) -> Layout:
        """Where the value lies in memory. It is put there if it does not yet."""
        layout = self.elements.layout_of(value)
        if layout and (layout.is_contiguous or not contiguous):
            return layout
        if value not in self.copies:
            if value.constant is None:
                self.copies[value] = self.computed(value)
            else:
                self.copies[value] = Layout.whole(
                    Buffer(value.size, value.dtype, value.constant.ravel()), value.shape
                )
        return self.copies[value]

    def fill(self, buffer: Buffer, value: Value) -> None:
        """A Copy, unlike a stage, vanishes if it is the last to need its source."""
        layout = self.elements.layout_of(value)
        if not value.size:
            return
        if (layout and layout.is_contiguous) or not is_native(value.dtype):
            layout = self.place(value, contiguous=True)
            self.items.append(Copy([layout.buffer], [buffer], layout.start))
        else:
            self.write(value, Layout.whole(buffer, value.shape))

    def write_zeros(self, buffer: Buffer, model: Value) -> None:
        domain, index = domain_of(model.shape)
        zero, place = self.elements.expressions.constant(0, model.dtype), Layout.whole(buffer, model.shape)
        self.items.append(Stage(domain, zero, buffer, place.offset(index, len(domain))))

    def lower_view(self, node: Node) -> None:
        (source,), (value,) = node.inputs, node.outputs
        if node.op.is_(reshape_op) and split_axes(source.shape, value.shape) is None:
            layout = self.place(source, contiguous=True)
            self.layouts[value] = Layout.whole(layout.buffer, value.shape)._replace(start=layout.start)
        elif source in self.layouts:
            self.layouts[value] = self.place(value)  # so that a long chain of views is not walked again

    def lower_reduction(self, node: Node) -> None:
        (source,), (value,) = node.inputs, node.outputs
        self.allocate(value)
        self.write(source, self.layouts[value], combine=storing.formula_of(node))

    def lower_pieces(self, node: Node) -> None:
        (value,), indices = node.outputs, node.attributes["indices"]
        buffer, disjoint = self.allocate(value), _are_disjoint(indices, value.shape)
        if not disjoint or sum(part.size for part in node.inputs) != value.size:
            self.write_zeros(buffer, value)
        for part, index in zip(node.inputs, indices, strict=True):
            self.write(
                part,
                _window(self.layouts[value], index, part),
                combine=None if disjoint else "add",
                onto=not disjoint,
            )

    def lower_update(self, node: Node) -> None:
        (base, values, offset), (value,) = node.inputs, node.outputs
        buffer, elements, adds = Buffer(value.size, value.dtype), self.elements, node.op.is_(ADD_WINDOW)
        old = elements.layout_of(base)
        if values.constant is None and not elements.layout_of(values):
            # Computed first, the values free the base to be updated in place, and are computed in vectors.
            with estimating():
                scatters_numbers = offset.shape and values.size <= storing.SHORT * offset.size
                is_small_part = 4 * values.size <= value.size
            if (is_small_part and old) or (scatters_numbers and elements.cycles(values) > 8):
                self.layouts[values] = self.computed(values)
        self.fill(buffer, base)
        domain, index = domain_of(values.shape)
        place = elements.window(offset, node.attributes["strides"], index, domain)
        element, expressions = elements.of(values, index, domain), elements.expressions
        if offset.shape:
            # A constant term marks the stage as a scatter, whose places may repeat, whatever its offsets are.
            place = place._replace(terms=place.terms or ((expressions.constant(0, np.dtype(np.int32)), 0),))
        elif old and old.is_contiguous and old.buffer.size == value.size and not adds:
            # As in `x[1:] *= 2`. Reading the old element from the copy frees the base too.
            moved = {expressions.load(old.buffer, place): expressions.load(buffer, place)}
            element = expressions.substituter(walk([element]), moved)(element)
        self.items.append(Stage(domain, element, buffer, place, "add" if adds else None, adds))
        self.layouts[value] = Layout.whole(buffer, value.shape)

    def lower_window(self, node: Node) -> None:
        self.elements.sources[node] = self.place(node.inputs[0], contiguous=True)

    def lower_bytes(self, node: Node) -> None:
        source = self.place(node.inputs[0], contiguous=True)
        self.items.append(Copy([source.buffer], [self.allocate(node.outputs[0])], source.start))

    def lower_matmul(self, node: Node) -> None:
        (x, y), (value,) = node.inputs, node.outputs
        self.items += product_steps(
            self.place(x), y, self.place, self.allocate(value), self.elements.expressions
        )

    def lower_native(self, node: Node) -> None:
        inputs = [self.place(x, contiguous=True) for x in node.inputs]
        self.items.append(native_step(node, list(map(self.allocate, node.outputs)), inputs))

    def lower_callback(self, node: Node) -> None:
        inputs = list(map(self.place, node.inputs))
        self.items.append(
            Callback([x.buffer for x in inputs], list(map(self.allocate, node.outputs)), node, inputs)
        )

    def lower_control(self, node: Node) -> None:
        shared, carries, _ = (0, 0, 0) if node.op.control_flow is ControlFlow.COND else LoopParts.of(node)
        outputs, inputs = list(map(self.allocate, node.outputs)), list[Layout | None]()
        reads = []
        for position, value in enumerate(node.inputs, -shared):
            if 0 <= position < carries and not is_tiny(value):
                self.fill(outputs[position], value)
                inputs.append(None)
                reads.append(outputs[position])
            else:
                inputs.append(self.place(value, contiguous=True) if value.constant is None else None)
        reads += [x.buffer for x in inputs if x]
        self.items.append(Control(reads, outputs, nest_for(node, self.plan_for), inputs))

    _BY_KIND: ClassVar = {
        "view": lower_view,
        "reduction": lower_reduction,
        "pieces": lower_pieces,
        "update": lower_update,
        "window": lower_window,
        "bytes": lower_bytes,
        "matmul": lower_matmul,
        "native": lower_native,
        "callback": lower_callback,
        "control": lower_control,
    }


def _are_disjoint(indices: Sequence[Slices], shape: Shape) -> bool:
    if not has_sizes((indices, shape)):
        covered = np.zeros(shape, bool)
        for index in indices:
            covered[index] = True
        return bool(np.count_nonzero(covered) == sum(math.prod(sliced_shape(index)) for index in indices))
    # Parts that are cut along one axis come in its order, or in the reverse.
    spans = [[_span(item) for item in index if item is not None] for index in indices]
    return any(
        all(a[axis] != b[axis] and a[axis][1] <= b[axis][0] for a, b in itertools.pairwise(order))
        for axis in range(len(shape))
        for order in (spans, spans[::-1])
    )


def _span(item: Any) -> tuple[int, int]:
    if type(item) is not slice:
        return item, item + 1
    return (
        (item.start, item.stop)
        if item.step > 0
        else (0 if item.stop is None else item.stop + 1, item.start + 1)
    )


def _window(layout: Layout, index: Any, part: Value) -> Layout:
    start, strides = sliced_window(index, layout.strides)
    kept = tuple([0 if size == 1 else step for size, step in zip(part.shape, strides, strict=True)])
    return Layout(layout.buffer, part.shape, kept, layout.start + start)
