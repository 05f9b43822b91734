"""The names of a tree's state in files of version 1, and in files without a version.

Version 1 has an optimiser's state by position. Of a module it has only the Variables outside plain objects.
"""

from collections import defaultdict
from collections.abc import Mapping

from autotape.checkpoint import naming
from autotape.checkpoint.errors import CheckpointError
from autotape.checkpoint.header import TensorEntry
from autotape.checkpoint.naming import Inventory, Item, OptimiserState
from autotape.core.variable import Variable


def to_restore(
    inventory: Inventory, entries: Mapping[str, TensorEntry], version: int, title: str
) -> tuple[list[tuple[str, Item]], list[str]]:
    """As `naming.to_restore`; and the names of the Variables that such a file leaves out."""
    pairs = naming.to_restore(inventory, entries)
    states = {id(state) for slot in inventory.slots for state in slot.state.values()}
    # Without a version, the file may be one of version 2 from which a tool has dropped the metadata.
    if version or not all(name in entries for name, item in pairs if id(item.value) in states):
        pairs = [(name, item) for name, item in pairs if id(item.value) not in states]
        for slot, path in _positions(inventory, entries, version, title):
            pairs += [(name, Item(state)) for name, state in slot.named(_joined(path)).items()]
    kept = [(name, item) for name, item in pairs if name in entries or not _was_left_out(item)]
    restored = {id(item.value) for _, item in kept}
    absent = [
        name for name, item in pairs if isinstance(item.value, Variable) and id(item.value) not in restored
    ]
    return kept, absent


def _was_left_out(item: Item) -> bool:
    return item.found is not None and (item.found.in_plain_object or not isinstance(item.value, Variable))


def _joined(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))


def _positions(
    inventory: Inventory, entries: Mapping[str, TensorEntry], version: int, title: str
) -> list[tuple[OptimiserState, tuple[object, ...]]]:
    unseen = {id(item.value) for item in inventory.items.values() if _was_left_out(item)}
    hidden = {name for name, found in inventory.places if found.in_plain_object}
    lists: dict[tuple[object, ...], list[OptimiserState]] = defaultdict(list)
    for slot in inventory.slots:
        lists[slot.optimizer, *slot.label.path[:-1]].append(slot)
    result: list[tuple[OptimiserState, tuple[object, ...]]] = []
    for slots in lists.values():
        paths = [slot.label.path for slot in slots]
        if not all(name in entries for slot in slots for name in slot.named(_joined(slot.label.path))):
            # `trainable_variables` did not list what plain objects hold.
            slots = [
                slot
                for slot in slots
                if not (slot.optimizer in hidden or slot.label.in_plain_object or id(slot.variable) in unseen)
            ]
            if not all(path and path[-1] == n for n, path in enumerate(paths)):  # keys, which do not shift
                paths = [slot.label.path for slot in slots]
        result += zip(
            _in_order_of_file(slots, inventory, entries, title) if version else slots, paths, strict=False
        )
    return result


def _in_order_of_file(
    slots: list[OptimiserState], inventory: Inventory, entries: Mapping[str, TensorEntry], title: str
) -> list[OptimiserState]:
    """Undoes a reordering of attributes. The header lists elements of one width in their module's order."""
    then, now = ({name: n for n, name in enumerate(names)} for names in (entries, inventory.items))
    groups: dict[tuple[int, int], dict[int, str]] = defaultdict(dict)
    for position, slot in enumerate(slots):
        name, is_listed = inventory.name_of(slot.variable, entries), slot.label.keys != slot.label.name
        if name is not None and (slot.label.in_module or is_listed):
            width = slot.variable.itemsize // (2 if slot.variable.dtype.kind == "c" else 1)
            groups[inventory.items[name].leaf, width][position] = name
    result = list(slots)
    for names in groups.values():
        positions = list(names)
        earlier = sorted(names, key=lambda position: then[names[position]])
        if earlier == positions or sorted(names, key=lambda position: now[names[position]]) != positions:
            continue
        if not slots[0].label.in_module:  # the list may be `trainable_variables`, or written by hand
            raise CheckpointError(
                f"{title} has the optimiser's state by position, and {names[earlier[0]]!r} and the Variables "
                "beside it were in another order then. Nothing was changed. Give the optimiser the module "
                "in place of a list, or restore with the attributes in their old order and save again."
            )
        for position, source in zip(positions, earlier, strict=True):
            result[position] = slots[source]
    return result
