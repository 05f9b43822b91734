"""The body of a user's op runs with the program, and so before the function's assignments are made."""

from collections.abc import Iterator, Sequence
from types import FunctionType

from autotape.core.op import Op
from autotape.core.sharing import memory_owner
from autotape.errors import NotCompilableError
from autotape.frontend.state.kinds import is_numeric_array
from autotape.frontend.state.places import AttributePlace, CellPlace, Place
from autotape.frontend.state.session import Session
from autotape.graph.ir import Node
from autotape.introspection.environment import Environment


def ops_in(nodes: Sequence[Node]) -> Iterator[Op]:
    for node in nodes:
        yield node.op
        for inner in node.inner():
            yield from ops_in(inner.graph().nodes)


def refuse_stale_callbacks(session: Session) -> None:
    """Raises if the traced function changes what such a body reads."""
    assert session.reads
    tracer = session.reads.tracer
    written = [session.borrowed[key].original for key in session.written]
    changed = {*session.appended, *[id(memory_owner(x) if is_numeric_array(x) else x) for x in written]}
    changed |= {id(tracer.reads[key][0]) for key in tracer.writes}
    ops = ops_in(tracer.nodes if changed or session.stores else ())
    for op in {id(op.body): op for op in ops if op.body and not op.scalar_code}.values():
        reached = Environment(op.body)
        objects = [memory_owner(x) if is_numeric_array(x) else x for x in reached.objects.values()]
        is_assigned = any(_is_read(store.place, reached) for store in session.stores.values())
        if is_assigned or not changed.isdisjoint(map(id, objects)):
            raise NotCompilableError(f"it changes something that {op.name} reads. Pass that as an argument.")
    for name, reached in session.closures:
        if not reached.is_current():
            raise NotCompilableError(f"it changes something that {name} reads. Pass that as an argument.")
        for item in reached.objects.values():
            session.reads.pin(item)


def _is_read(place: Place, reached: Environment) -> bool:
    functions = [x for x in reached.objects.values() if isinstance(x, FunctionType)]
    if type(place) is CellPlace:
        return any(cell is place.owner for f in functions for cell in f.__closure__ or ())
    if any(place.owner is f.__globals__ for f in functions):
        return place.name in reached.names
    return id(place.owner) in reached.objects and (
        type(place) is not AttributePlace or place.name in reached.names
    )
