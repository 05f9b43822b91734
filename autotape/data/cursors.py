"""The place of `batches` in their epoch, as the training loop sees it and as a thread that reads ahead does.

Such a thread moves a place of its own. The loop's follows as it takes the items, so a checkpoint holds the
loop's place, whatever generators lie between the batches and the prefetch.
"""

from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from autotape.context import local
from autotape.core.dispatch import EAGER
from autotape.core.tensor import Array
from autotape.core.variable import Variable

_AHEAD: ContextVar["ReadAhead | None"] = local("autotape_read_ahead", None)


class Position(NamedTuple):
    order: Array
    position: Array


Moves = dict["Cursor", Position]


class Cursor:
    def __init__(self, order: Array) -> None:
        self.order, self.position = Variable(order, np.int64, False), Variable(0, np.int64, False)
        # Whether it was made ahead of the loop, which may then have batches of the epoch before it to come.
        self.is_early = _AHEAD.get() is not None
        if self.is_early:
            self.move(self.place())

    def place(self) -> Position:
        return self.seen_by(_AHEAD.get())

    def seen_by(self, ahead: "ReadAhead | None") -> Position:
        return ahead.place(self) if ahead else Position(self.order._data, self.position._data)

    def move(self, place: Position) -> None:
        if ahead := _AHEAD.get():
            ahead.move(self, place)
        else:
            EAGER.store(self.position, place.position)
            self.is_early = False


class ReadAhead:
    """The places of one thread. It is made by the thread's consumer, which may itself be reading ahead."""

    def __init__(self) -> None:
        self._outer = _AHEAD.get()
        self._places: WeakKeyDictionary[Cursor, Position] = WeakKeyDictionary()
        self._taken: WeakKeyDictionary[Cursor, Position] = WeakKeyDictionary()  # where the consumer should be
        self._moves: Moves = {}

    def enter(self) -> None:
        """Makes these the places that the calling thread sees, until it ends."""
        _AHEAD.set(self)

    def place(self, cursor: Cursor) -> Position:
        if cursor not in self._places:
            self._places[cursor] = self._taken[cursor] = cursor.seen_by(self._outer)
        # So that the consumer checks it even if it stays, as it does at the end of an epoch.
        return self._moves.setdefault(cursor, self._places[cursor])

    def move(self, cursor: Cursor, place: Position) -> None:
        self._places[cursor] = self._moves[cursor] = place

    def moves(self) -> Moves:
        """The cursors' moves since the last call."""
        moves, self._moves = self._moves, {}
        return moves

    def catch_up(self, moves: Moves) -> bool:
        """Repeats the moves for the consumer, unless a restore or another reader has moved its places."""
        for cursor in moves:
            now, expected = cursor.place(), self._taken[cursor]
            if now.order is not expected.order or now.position is not expected.position:
                return False
        for cursor, place in moves.items():
            cursor.move(place)
            self._taken[cursor] = place
        return True
