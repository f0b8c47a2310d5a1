"""An event log grouped by user: what a model stores, and what a query passes to a ranker."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.event_types import UNTYPED, EventTypeTable
from reflectrec.data.events import OPTIONAL_COLUMN_DEFAULTS, EventLog
from reflectrec.data.interactions import Interactions
from reflectrec.data.strengths import BINARY, StrengthTransform
from reflectrec.ops.csr import CSRMatrix, gather_ranges
from reflectrec.serialization.base import Serializable

_EVENT_COLUMN_NAMES = "timestamps", *OPTIONAL_COLUMN_DEFAULTS
_PAIR_COLUMN_NAMES = "timestamps", "strengths", "is_seen"  # those of `Interactions`
_COLUMN_NAMES = "is_latest", "strengths", "is_seen", *_EVENT_COLUMN_NAMES


@dataclass(frozen=True)
class Histories(Serializable, kind="histories"):
    """One row of events per user. Each optional array has one value per entry of `events`."""

    events: CSRMatrix  # users × items with one entry per event; the value is its rating or NaN
    is_latest: Array | None = None  # as in `EventLog`
    timestamps: Array | None = None
    event_types: Array | None = None
    weights: Array | None = None
    baskets: Array | None = None
    strengths: Array | None = None  # that of the event's pair, as in `Interactions`
    is_seen: Array | None = None
    type_table: EventTypeTable = UNTYPED
    transform: StrengthTransform = BINARY

    def __post_init__(self) -> None:
        for name, column in self._get_columns().items():
            if len(column) != len(self.events.indices):
                raise ValueError(
                    f"{name} has {len(column)} values for {len(self.events.indices)} events"
                )

    @classmethod
    def from_events(cls, log: EventLog) -> Self:
        """Group `log` by user. Each user's events stay in input order."""
        columns = {name: getattr(log, name) for name in ("is_latest", *_EVENT_COLUMN_NAMES)}
        columns |= {name: log.expand_pair_values(c) for name, c in log.strength_columns.items()}
        columns = {name: c[log.user_order] for name, c in columns.items() if c is not None}
        return cls(log.by_user, **columns, type_table=log.type_table, transform=log.transform)

    def __len__(self) -> int:
        return len(self.events)

    @cached_property
    def pairs(self) -> CSRMatrix:
        """The users × items matrix with one entry per pair: its latest rating, or NaN."""
        return self.events if self.is_latest is None else self.events.select_entries(self.is_latest)

    @cached_property
    def matrix(self) -> CSRMatrix:
        """A ranking model's input: `pairs`, without those whose strength is 0."""
        if self.strengths is None:
            return self.pairs
        matrix = self.events.select_entries(self._is_matrix_entry)
        return matrix.with_values(self.transform.fill_ratings(matrix.values))

    @cached_property
    def matrix_strengths(self) -> Array | None:
        """The strength of each entry of `matrix`, or None if all are 1."""
        return None if self.strengths is None else self.strengths[self._is_matrix_entry]

    @cached_property
    def seen(self) -> CSRMatrix:
        """The entries of `pairs` that a default list omits."""
        if self.is_seen is None:
            return self.pairs
        return self.events.select_entries(self._select_latest(self.is_seen))

    def to_events(self) -> EventLog:
        events = self.events
        return EventLog(
            events.row_indices,
            events.indices,
            events.values,
            n_users=len(events),
            n_items=events.column_count,
            type_table=self.type_table,
            transform=self.transform,
            **{name: getattr(self, name) for name in _EVENT_COLUMN_NAMES},
        )

    def to_interactions(self) -> Interactions:
        pairs, rows = self.pairs, slice(None) if self.is_latest is None else self.is_latest
        columns: dict[str, Any] = {
            name: None if (column := getattr(self, name)) is None else column[rows]
            for name in _PAIR_COLUMN_NAMES
        }
        return Interactions(
            pairs.row_indices,
            pairs.indices,
            pairs.values,
            n_users=len(pairs),
            n_items=pairs.column_count,
            **columns,
        )

    def select_rows(self, user_indices: Array) -> Histories:
        """Return the histories of `user_indices`, in that order. Index -1 has no events."""
        return self._gather_events(*gather_ranges(self.events.indptr, user_indices))

    def select_events(self, keep_mask: Array) -> Histories:
        """Return the events where `keep_mask` is true. It must keep or drop whole pairs."""
        entries = np.flatnonzero(keep_mask)
        return self._gather_events(np.searchsorted(entries, self.events.indptr), entries)

    def sort_by_time(self) -> Histories:
        """Return each user's events in ascending time. Ties keep their input order."""
        if self.timestamps is None:
            return self
        order = np.lexsort((self.timestamps, self.events.row_indices))
        return self._gather_events(self.events.indptr, order)

    def with_items(self, item_indices: Array, n_items: int) -> Histories:
        """Return these histories with `item_indices`, one per event, in a catalog of `n_items`."""
        return replace(
            self, events=replace(self.events, indices=item_indices, column_count=n_items)
        )

    @cached_property
    def _is_matrix_entry(self) -> Array:
        assert self.strengths is not None
        return self._select_latest(self.strengths > 0)

    def _select_latest(self, event_mask: Array) -> Array:
        return event_mask if self.is_latest is None else event_mask & self.is_latest

    def _gather_events(self, indptr: Array, entries: Array) -> Histories:
        events = self.events
        matrix = CSRMatrix(
            indptr, events.indices[entries], events.values[entries], events.column_count
        )
        columns = {name: column[entries] for name, column in self._get_columns().items()}
        return Histories(matrix, **columns, type_table=self.type_table, transform=self.transform)

    def _get_columns(self) -> dict[str, Any]:
        return {name: c for name in _COLUMN_NAMES if (c := getattr(self, name)) is not None}
