"""The types of the events in a log, and what each says about a user's interest in an item."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from reflectrec.arrays import Array
from reflectrec.errors import DataError
from reflectrec.serialization.base import Serializable

MAX_EVENT_TYPES = 127  # a type's code is an int8


class Meaning(IntEnum):
    """The values are stored in model files."""

    CONSUMED = 0  # a purchase, a play or a rating
    INTEREST = 1  # a view or a cart: a positive signal, but the item can still be recommended
    SHOWN = 2  # an impression: no signal
    NEGATIVE = 3  # a dislike, or a removal from a cart
    UNDOING = 4  # a return, which cancels earlier consumption


class EventType(NamedTuple):
    name: str
    meaning: Meaning
    weight: float  # positive if consumed or interest, 0 if shown, and otherwise negative


@dataclass(frozen=True)
class EventTypeTable(Serializable, kind="event-types"):
    """The types that a log's codes refer to. The default has one unnamed type."""

    names: tuple[str, ...] = ("",)
    meanings: tuple[int, ...] = (int(Meaning.CONSUMED),)
    weights: tuple[float, ...] = (1.0,)

    @classmethod
    def from_types(cls, event_types: list[EventType]) -> EventTypeTable:
        """Return the table in which `event_types[code]` is the type of that code."""
        names, meanings, weights = zip(*event_types, strict=True)
        return cls(names, tuple(map(int, meanings)), tuple(map(float, weights)))

    def __len__(self) -> int:
        return len(self.names)

    def list_types(self) -> list[EventType]:
        return list(
            map(EventType, self.names, map(Meaning, self.meanings), self.weights, strict=True)
        )

    def merge(self, other: EventTypeTable) -> tuple[EventTypeTable, Array]:
        """Return these types, then the new ones of `other`, and the new code of each of its codes.

        For a name in both tables, the meaning and weight are those of `other`.
        """
        types_by_name = {each.name: each for each in (*self.list_types(), *other.list_types())}
        if len(types_by_name) > MAX_EVENT_TYPES:
            raise DataError(
                f"The old and new events have {len(types_by_name)} types, and the limit is "
                f"{MAX_EVENT_TYPES}. Use fewer event names."
            )
        table = EventTypeTable.from_types(list(types_by_name.values()))
        return table, np.array([table.names.index(name) for name in other.names], np.int8)


UNTYPED = EventTypeTable()
