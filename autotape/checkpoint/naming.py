"""The state of a tree, by the names that it has in a file."""

import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from autotape.checkpoint import header, streams
from autotape.control.vmap_axis import Batched
from autotape.core.convert import PYTHON_NUMBERS, is_array_like, peek
from autotape.core.dispatch import is_tracing
from autotape.core.locks import between_steps
from autotape.core.tensor import Array, Tensor
from autotape.core.tree import flatten
from autotape.core.variable import Stateful, Variable
from autotape.data import assignments
from autotape.errors import ArgumentError, ArgumentTypeError, TraceError
from autotape.graph.ir import Value
from autotape.nn.contents import Found, contents_and_references, dotted
from autotape.nn.trained import Label, Trainer

UNTRACK = "name the attribute in its module's `untracked`"


class Item(NamedTuple):
    """A Variable, tensor, array, number or random generator."""

    value: object
    found: Found | None = None  # where a module or the like holds it
    leaf: int = 0  # the tree's leaf that it is, or is in


class OptimiserState(NamedTuple):
    """The state that an optimiser keeps for one Variable."""

    optimizer: str
    label: Label
    variable: Variable
    state: dict[str, Variable]

    def named(self, owner: str) -> dict[str, Variable]:
        return {dotted(self.optimizer, kind, owner): state for kind, state in self.state.items()}


class Inventory:
    """All state in a tree. An optimiser's `slots` are apart, since their names depend on the file."""

    def __init__(self, tree: object) -> None:
        if is_tracing():
            raise TraceError(
                "a checkpoint cannot be saved or restored in compiled code. Do it between calls."
            )
        self.leaves, self.structure = flatten(tree)
        self.items: dict[str, Item] = {}
        self.slots: list[OptimiserState] = []
        self.places: list[tuple[str, Found]] = []  # all that modules hold, parents first
        self._references: list[tuple[str, Found]] = []
        self._unsaved: list[tuple[str, object]] = []
        for number, (path, leaf) in enumerate(zip(self.structure.paths(), self.leaves, strict=True)):
            keys = list(map(str, path))
            name = ".".join(keys) if keys else "value"
            if isinstance(leaf, Stateful):
                self._add_contents(keys, leaf, number)
            elif type(leaf) in PYTHON_NUMBERS or is_array_like(leaf) or isinstance(leaf, streams.Stream):
                add(self.items, name, Item(leaf, None, number))
            else:
                raise ArgumentTypeError(
                    f"{name!r} is a {type(leaf).__name__}. A checkpoint holds Variables, modules, "
                    "optimisers, generators, the iterators of at.data.batches, tensors, arrays and numbers."
                )
        self._names: dict[int, list[str]] = defaultdict(list)
        for name, item in self.items.items():
            self._names[id(item.value)].append(name)

    def _add_contents(self, keys: list[str], leaf: object, number: int) -> None:
        own, references = contents_and_references(leaf)
        self._references += [(dotted(*keys), found) for found in references]
        in_slots: set[int] = set()
        for found in own:
            node, name = found.node, ".".join([*keys, found.name] if found.parent else keys)
            self.places.append((name, found))
            if isinstance(node, Trainer):
                slots = [OptimiserState(name, *trained) for trained in node._trained()]
                self.slots += [slot for slot in slots if slot.state]
                in_slots.update(id(state) for slot in slots for state in slot.state.values())
            elif isinstance(node, Tensor | streams.Stream) or _is_numeric(node):
                if id(node) not in in_slots:
                    add(self.items, name, Item(node, found, number))
            elif _cannot_be_saved(node):
                if found.parent is None:
                    raise _refusal(name or "value", node)
                self._unsaved.append((name, node))

    def require_nothing_left_out(self) -> None:
        for name, node in self._unsaved:
            raise _refusal(name, node)
        saved = self._names.keys() | {id(state) for slot in self.slots for state in slot.state.values()}
        for leaf, found in self._references:
            if isinstance(found.node, Variable) and id(found.node) not in saved:
                raise ArgumentTypeError(
                    f"the Variable {dotted(leaf, found.name)!r} would be left out, since the module only "
                    "refers to it, through a function or through an object that owns the module. Make it an "
                    f"attribute, add it to the tree, or {UNTRACK}."
                )

    def name_of(self, variable: Variable, stored: Container[str] | None = None) -> str | None:
        """Its name in the tree, among those `stored`. Of several it takes the least, whatever their order."""
        names = self._names.get(id(variable), ())
        return min((name for name in names if stored is None or name in stored), default=None)

    def own_names(self) -> list[str]:
        """For each slot, what its Variable is called if the tree does not hold it.

        A position in a list is no name, so there the Variable is described: by as little as tells it apart.
        """
        texts = [s.label.name if s.label.keys == s.label.name else _description(s) for s in self.slots]
        counts = Counter(zip((slot.optimizer for slot in self.slots), texts, strict=True))
        return [
            text
            if counts[slot.optimizer, text] == 1
            else f"{text}#{crc32(np.ascontiguousarray(peek(slot.variable, 'Saving it')).data):08x}"
            for slot, text in zip(self.slots, texts, strict=True)
        ]

    def twins(self, own_names: list[str]) -> list[dict[int, str]]:
        """Each group of slots with one own name, as their indices and the names that tell them apart.

        Those hold a checksum of all that is known of the list's order, so that another order finds no state.
        """
        groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        lists: dict[str, list[str]] = defaultdict(list)
        for index, (slot, name) in enumerate(zip(self.slots, own_names, strict=True)):
            groups[slot.optimizer][name].append(index)
            lists[slot.optimizer].append(name)
        result = []
        for optimizer, by_name in groups.items():
            order = crc32("".join(f"{name}\n" for name in lists[optimizer]).encode())
            for name, group in by_name.items():
                if len(group) > 1:
                    # The IDs of Variables count down.
                    by_age = sorted(range(len(group)), key=lambda n: -self.slots[group[n]].variable._id)
                    mark = crc32(",".join(map(str, by_age)).encode(), order)
                    result.append({index: f"{name}#{mark:08x}#{n}" for n, index in enumerate(group)})
        return result


def _description(slot: OptimiserState) -> str:
    variable = slot.variable
    kind = f"{variable.dtype}[{','.join(map(str, variable.shape))}]"
    return dotted(slot.label.keys, "" if slot.label.in_module else str(variable.name or ""), kind)


def has_escaped(item: Item) -> bool:
    """Whether it is an attribute that a finished trace or vmap left behind, whose values cannot be read."""
    if item.found is None or not isinstance(item.value, Tensor) or isinstance(item.value, Variable):
        return False
    data = item.value._data
    if isinstance(data, Batched):
        return not data.batch.depth
    return isinstance(data, Value) and (data.trace is None or not data.trace.is_open)


def _is_numeric(node: object) -> bool:
    return isinstance(node, np.ndarray | np.generic) and node.dtype.kind in "biufc"


def _cannot_be_saved(node: object) -> bool:
    if isinstance(node, Stateful):
        return isinstance(node, Iterator) and not node._named_variables()
    if isinstance(node, np.generic) or (isinstance(node, np.ndarray) and node.dtype.kind in "SUT"):
        return False  # settings, as strings are
    return hasattr(type(node), "__array__") or (
        isinstance(node, Iterator) and not isinstance(node, io.IOBase)
    )


def _refusal(name: str, node: object) -> ArgumentTypeError:
    if isinstance(node, Iterator):
        return ArgumentTypeError(
            f"{name!r} is an iterator whose place cannot be saved. A checkpoint holds at.data.batches, and "
            "a prefetch directly over them, but not batches that a prefetch's thread has made ahead of the "
            f"loop. Make the batches in the loop and save those, or in a module, {UNTRACK}."
        )
    kind = f"an array of {node.dtype}" if isinstance(node, np.ndarray) else f"a {type(node).__name__}"
    return ArgumentTypeError(
        f"{name!r} is {kind}, which a checkpoint cannot hold. Keep its values in a numeric array, or if "
        f"your code builds it again, {UNTRACK}."
    )


def add(items: dict[str, Item], name: str, item: Item) -> None:
    if name in items:
        raise ArgumentError(f"the keys collide: two things would both be named {name!r}. Rename one.")
    if name == header.METADATA or re.search("[\ud800-\udfff]", name):
        raise ArgumentError(f"safetensors does not allow the name {name!r}. Rename it.")
    items[name] = item


def attribute_kind(item: Item) -> str:
    """See `header.Note`."""
    if item.found is None or isinstance(item.value, Variable | streams.Stream):
        return ""
    if isinstance(item.value, Tensor):
        return "tensor"
    return "array" if isinstance(item.value, np.ndarray) else "number"


def array_of(name: str, item: Item) -> Array:
    if isinstance(item.value, streams.Stream):
        return streams.encode(item.value)
    remedy = f" Or {UNTRACK}." if attribute_kind(item) else ""
    try:
        array = peek(item.value, "Saving it")
    except (ArgumentTypeError, TraceError) as error:
        raise type(error)(f"{name!r} cannot be in a checkpoint: {error}{remedy}") from None
    if not header.can_store(array.dtype):
        raise ArgumentTypeError(
            f"{name!r} is {array.dtype}, which safetensors cannot hold. Cast it first.{remedy}"
        )
    return array


def to_save(inventory: Inventory) -> tuple[dict[str, Array], dict[str, header.Note], list[str]]:
    """The arrays, their notes, and the names of the attributes that have escaped."""
    inventory.require_nothing_left_out()
    items, aliases = dict(inventory.items), dict[str, str]()
    own_names = inventory.own_names()
    for group in inventory.twins(own_names):
        first, *others = (inventory.slots[index] for index in group)
        if not all(_has_same_state(first, other) for other in others):
            for index, name in group.items():
                own_names[index] = name
    taken: set[str] = set()  # twins with the same state share a name, and need only one alias
    for slot, own_name in zip(inventory.slots, own_names, strict=True):
        owner = inventory.name_of(slot.variable)
        names = slot.named(own_name if owner is None else owner)
        for (name, state), alias in zip(names.items(), slot.named(own_name), strict=True):
            if owner is None and alias in taken and name in aliases:
                continue
            add(items, name, Item(state))
            aliases[name] = alias if owner is not None and alias not in taken else ""
            taken.add(alias)
    escaped = [name for name, item in items.items() if has_escaped(item)]
    for name in escaped:
        del items[name]
    notes = {name: header.Note(attribute_kind(item), aliases.get(name, "")) for name, item in items.items()}
    locks = [item.value._lock for item in items.values() if isinstance(item.value, Variable)]
    arrays = between_steps(locks, lambda: {name: array_of(name, item) for name, item in items.items()})
    return arrays | _without_read_ahead(items), notes, escaped


def _has_same_state(one: OptimiserState, other: OptimiserState) -> bool:
    return all(
        peek(state, "Saving it").tobytes() == peek(other.state[kind], "Saving it").tobytes()
        for kind, state in one.state.items()
    )


def _without_read_ahead(items: dict[str, Item]) -> dict[str, Array]:
    """The Variables, without what a prefetch's thread has done for items that are yet to be taken."""
    if not (threads := assignments.running()):
        return {}
    names = {id(item.value): name for name, item in items.items() if isinstance(item.value, streams.Stream)}
    if names:
        for key in names.keys() & streams.within_reach([thread.source for thread in threads]):
            raise ArgumentTypeError(
                f"a prefetch's thread may have drawn from {names[key]!r} ahead of the loop, so a resumed run "
                "would get other numbers. Use an at.random.Generator, whose draws ahead are left out, or "
                "keep this generator out of reach of the prefetch's iterable."
            )
    arrays = {}
    for name, item in items.items():
        if isinstance(item.value, Variable):
            arrays[name], is_exact = assignments.before_reading_ahead(item.value)
            if not is_exact:
                warnings.warn(
                    f"a prefetch's thread and another both change {name!r}, so a resumed run will differ. "
                    "Give the thread a generator of its own, from spawn.",
                    stacklevel=5,
                )
    return arrays


def to_restore(inventory: Inventory, entries: Mapping[str, header.TensorEntry]) -> list[tuple[str, Item]]:
    """Each item, and the name that it should have in a file with these entries."""
    pairs = [
        (name, item)
        for name, item in inventory.items.items()
        if name in entries or not (attribute_kind(item) == "number" or has_escaped(item))
    ]
    counts = Counter(entry.note.alias for entry in entries.values())
    aliases = {
        e.note.alias: name for name, e in entries.items() if e.note.alias and counts[e.note.alias] == 1
    }
    unowned = {name.partition("]#")[0] for name, entry in entries.items() if not entry.note.alias}
    own_names = inventory.own_names()
    for group in inventory.twins(own_names):
        for index, twin in group.items():
            if any(name in entries or name in aliases for name in inventory.slots[index].named(twin)):
                own_names[index] = twin
    for slot, own_name in zip(inventory.slots, own_names, strict=True):
        if (owner := inventory.name_of(slot.variable, entries)) is not None:
            names = slot.named(owner)
        elif (owner := inventory.name_of(slot.variable)) is None:
            names = {aliases.get(name, name): state for name, state in slot.named(own_name).items()}
        else:  # the file is of the optimiser alone, or lacks this Variable
            names = slot.named(own_name)
            if not all(name.partition("]#")[0] in unowned for name in names):
                names = slot.named(owner)
        pairs += [(name, Item(state)) for name, state in names.items()]
    return pairs
