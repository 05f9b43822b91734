"""Traced control flow copies the values that it carries, where Python would share them.

That shows only if one of the two is changed. So after a write into an array, those that it may be one with
cannot be used. A container that was copied cannot be changed at all.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from autotape.core.tensor import Tensor
from autotape.frontend.state.buffers import taken_over
from autotape.frontend.state.forms import Form, Rows, parts
from autotape.frontend.state.session import Session

Originals = Sequence[Sequence[Form | None]]  # for each path, the parts that the copies were made from


def originals(forms: Iterable[Form], given: Iterable[Form]) -> list[Form | None]:
    return [own for form, value in zip(forms, given, strict=True) for _, own in parts(form, value)]


def relate(
    session: Session, copies: Sequence[Any], paths: Originals, since: float
) -> list[tuple[set[int], bool]]:
    """Notes what the copies may be one with. Objects made `since` an ID are out of reach in other ways.

    The result tells whether a loop has found all such pairs.
    """
    related: list[dict[int, Any]] = [{} for _ in copies]
    for path in paths:
        holders: dict[int, list[int]] = {}
        sharing: list[list[Any]] = []
        for position, own in enumerate(path):
            root = _root(session, own)
            sharing.append(
                [] if root is None else [root, *session.partners.get(id(root), (None, {}))[1].values()]
            )
            if root is not None:
                holders.setdefault(id(root), []).append(position)
        for position, objects in enumerate(sharing):
            copy = copies[position]
            for other in objects:
                related[position] |= {
                    id(copies[i]): copies[i] for i in holders.get(id(other), ()) if i != position
                }
                if session.age(other) < since:
                    related[position][id(other)] = other
                if id(other) in session.frozen:
                    session.frozen[id(copy)] = copy
    for copy, others in zip(copies, related, strict=True):
        for other in others.values():
            if isinstance(copy, Tensor):
                for one, partner in ((copy, other), (other, copy)):
                    session.partners.setdefault(id(one), (one, {}))[1][id(partner)] = partner
            else:
                session.frozen |= {id(copy): copy, id(other): other}
    places = {id(copy): position for position, copy in enumerate(copies)}
    return [
        ({places.get(key, key) for key in others}, id(copy) in session.frozen)
        for copy, others in zip(copies, related, strict=True)
    ]


def _root(session: Session, form: Form | None) -> Any:
    """What a write would go to, or None if the part cannot be changed."""
    if form is None or isinstance(form.value, tuple | Rows):
        return None
    if form.kind == "node":
        return form.value
    if form.tensor is None or not form.tensor.ndim:
        return None
    value = form.value
    if isinstance(value, Tensor):
        return session.root_of(value)
    return taken_over(session, value) if session.hooks else None


def freeze(session: Session, form: Form) -> None:
    """The value has been copied as it is now, so none of its parts may change."""
    if (root := _root(session, form)) is not None:
        session.frozen[id(root)] = root
    for child in form.children:
        freeze(session, child)
