"""The methods of lists, dicts, sets and deques."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from autotape.core.identity_list import IdentityList
from autotape.frontend.calls.builtin_functions import pairs_of
from autotape.frontend.operations.containers import append, items_of, length, open_for_change
from autotape.frontend.operations.items import get_from_container, set_in_container
from autotape.frontend.operations.iteration import iterate
from autotape.frontend.operations.lending import as_key
from autotape.frontend.state.kinds import UNSET, load
from autotape.frontend.state.places import ItemPlace, WholePlace, native_type
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import read, store
from autotape.introspection.libraries import words

_LOOKING = words(
    "copy keys values items index count union intersection difference symmetric_difference issubset "
    "issuperset isdisjoint most_common total elements __iter__ __reversed__ __repr__ __eq__"
)


def call_container_method(
    session: Session, owner: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The method is that of the built-in class, whatever a subclass has in its place."""
    kind: Any = IdentityList if type(owner) is IdentityList else native_type(owner)
    if name == "__getitem__":
        return get_from_container(session, owner, *args)
    if name in ("__setitem__", "__delitem__"):
        return set_in_container(session, owner, *args, *[UNSET] * (name == "__delitem__"))
    if name == "__len__":
        return length(session, owner)
    if name in ("append", "extend"):
        for item in args if name == "append" else list(iterate(session, *args)):
            append(session, owner, item)
        return None
    if isinstance(owner, dict) and name in ("get", "setdefault", "__contains__"):
        place, default = ItemPlace(owner, as_key(session, args[0])), (*args, None)[1]
        value = load(read(session, place))
        if value is UNSET and name == "setdefault":
            store(session, place, default)
        return value is not UNSET if name == "__contains__" else default if value is UNSET else value
    if (
        kind in (dict, OrderedDict, defaultdict)
        and name in ("update", "__init__")
        and not (kind is defaultdict and name == "__init__")
    ):
        for key, value in [*(pairs_of(session, *args) if args else ()), *kwargs.items()]:
            store(session, ItemPlace(owner, key), value)
        return None
    if isinstance(owner, set | dict) or name in ("index", "count", "remove"):
        args = [
            [as_key(session, x) for x in iterate(session, arg)]
            if isinstance(arg, list | set) and kind is set
            else as_key(session, arg)
            for arg in args[:1]
        ] + list(args[1:])
    if name in _LOOKING or kind is tuple:
        items = items_of(session, owner)
        if items is not owner:
            made = tuple(items) if kind is tuple else kind.copy(owner)
            if kind is not tuple:
                WholePlace(made).set(items)
            owner = made
    else:
        open_for_change(session, owner)
        if name == "sort":
            owner[:] = session.call(sorted, owner, **kwargs)
            return None
    result = getattr(kind, name)(owner, *args, **kwargs)
    return session.fresh(result) if name in _LOOKING else result
