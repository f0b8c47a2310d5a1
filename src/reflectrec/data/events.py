"""The event log: every input row, including repeats of a user-item pair."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from reflectrec.arrays import Array, compact_codes, factorize_keys, lookup_codes
from reflectrec.data.event_types import UNTYPED, EventTypeTable, Meaning
from reflectrec.data.interactions import Interactions
from reflectrec.data.pair_totals import PairEvents, PairTotals, compute_pair_totals
from reflectrec.data.rows import UserItemRows
from reflectrec.data.strengths import BINARY, StrengthTransform
from reflectrec.ops.csr import compute_indptr, gather_ranges

# For each optional column of an event log, the value that every event has if the column is None.
OPTIONAL_COLUMN_DEFAULTS: dict[str, np.generic] = {
    "event_types": np.int8(0),
    "weights": np.float32(np.nan),
    "baskets": np.int32(-1),
}


@dataclass(frozen=True)
class EventLog(UserItemRows):
    """Events in input order, which breaks ties in time. `Histories` groups them by user."""

    event_types: Array | None = None  # int8 indices into `type_table`
    weights: Array | None = None  # float32 counts, quantities or durations; NaN if missing
    baskets: Array | None = None  # int32 indices; -1 for an event outside any basket
    type_table: EventTypeTable = UNTYPED
    transform: StrengthTransform = BINARY

    column_names: ClassVar[tuple[str, ...]] = *UserItemRows.column_names, *OPTIONAL_COLUMN_DEFAULTS

    def concatenate(self, other: EventLog) -> EventLog:
        """Return these events, then those of `other`, whose users and items may extend these.

        The result has timestamps only if both logs have them, and the transform of this log.
        """
        if other.type_table != self.type_table:
            type_table, codes = self.type_table.merge(other.type_table)
            event_types = codes[other._fill_column("event_types")]
            other = replace(other, event_types=event_types, type_table=type_table)
        parts = self.get_columns(), other.get_columns()
        columns: dict[str, Any] = {"timestamps": None}
        for name in parts[0].keys() | parts[1].keys():
            if name != "timestamps" or (name in parts[0] and name in parts[1]):
                columns[name] = np.concatenate([self._fill_column(name), other._fill_column(name)])
        return replace(other, **columns, transform=self.transform)

    def with_transform(self, transform: StrengthTransform) -> EventLog:
        """Return this log with `transform`, keeping the cached results that do not depend on it."""
        log = replace(self, transform=transform)
        cached_names = vars(self).keys() - vars(log).keys() - {"strength_columns", "_interactions"}
        vars(log).update({name: vars(self)[name] for name in cached_names})
        return log

    def drop_unused_types(self) -> EventLog:
        """Return this log with only the types that occur in `type_table`."""
        if self.event_types is None or not len(self):
            return self
        codes, used_codes = compact_codes(self.event_types, len(self.type_table))
        event_types = self.type_table.list_types()
        type_table = EventTypeTable.from_types([event_types[code] for code in used_codes])
        return replace(self, event_types=codes.astype(np.int8), type_table=type_table)

    def aggregate_pairs(self) -> Interactions:
        """Return one row per user-item pair: the event that `is_latest` marks, in input order."""
        return self._interactions

    def aggregate_active_pairs(self) -> Interactions:
        """Return the rows of `aggregate_pairs()` that a ranking model reads."""
        return self.aggregate_pairs().select_active(self.transform)

    @property
    def is_plain(self) -> bool:
        """Whether there are neither event types nor weights, so that every event is consumed."""
        return self.event_types is None and self.weights is None

    @property
    def has_interest(self) -> bool:
        """Whether any event is a view, a cart or another sign of interest."""
        return not self.is_plain and bool((self.meanings == Meaning.INTEREST).any())

    @cached_property
    def meanings(self) -> Array:
        """Each event's `Meaning`: that of its type, unless its quantity is negative or 0."""
        meanings = np.array(self.type_table.meanings, np.int8)[self._fill_column("event_types")]
        if self.weights is not None:
            is_consumption, is_negative = meanings == Meaning.CONSUMED, self.weights < 0
            meanings[is_negative & (meanings == Meaning.INTEREST)] = Meaning.NEGATIVE
            meanings[is_negative & is_consumption] = Meaning.UNDOING
            meanings[is_consumption & (self.weights == 0) & np.isnan(self.ratings)] = Meaning.SHOWN
        return meanings

    @cached_property
    def is_superseded(self) -> Array:
        """The mask of the rated events whose pair has a later rating."""
        is_rated = ~np.isnan(self.ratings)
        if not is_rated.any() or self.is_latest is None:
            return np.zeros(len(self), dtype=bool)
        return is_rated & ~self.is_latest

    @cached_property
    def pair_totals(self) -> PairTotals:
        """The netted events of each row of `aggregate_pairs()`. A pair has at most one rating."""
        events = PairEvents(
            self.expand_pair_values(np.arange(self.pair_count, dtype=np.int32)),
            self.pair_count,
            self._fill_column("event_types"),
            self.type_table,
            np.where(self.is_superseded, np.int8(Meaning.SHOWN), self.meanings),
            self.weights,
            self.timestamps,
        )
        return compute_pair_totals(events)

    @cached_property
    def strength_columns(self) -> dict[str, Array]:
        """The columns `strengths` and `is_seen` of `aggregate_pairs()`, if it has them."""
        if self.is_plain and self.transform == BINARY:
            return {}
        totals = self.pair_totals
        return {"strengths": self.transform.compute_strengths(totals), "is_seen": totals.is_seen}

    @cached_property
    def pair_count(self) -> int:
        return len(self) - len(self._repeated_keys)

    @cached_property
    def is_latest(self) -> Array | None:
        """The mask of the event that represents each pair, or None if no pair is repeated.

        A rated event takes precedence, then the later timestamp, then the later input row.
        """
        if not len(repeated_keys := self._repeated_keys):
            return None
        # A hash table of the repeated keys limits the second sort to the events that may repeat.
        keys, table_size = (
            self.compute_pair_keys(),
            2 ** min(len(repeated_keys).bit_length() + 6, 24) - 1,
        )
        is_repeated = np.zeros(table_size, dtype=bool)
        is_repeated[repeated_keys % table_size] = True
        rows = np.flatnonzero(lookup_codes(is_repeated, keys % table_size))
        columns = {"key": keys[rows], "is_rated": ~np.isnan(self.ratings[rows])}
        if self.timestamps is not None:
            columns["timestamp"] = self.timestamps[rows]
        candidates = pl.DataFrame(columns | {"row": rows})
        candidates = candidates.sort(candidates.columns)
        superseded = candidates.filter(pl.col("key") == pl.col("key").shift(-1))["row"]
        is_latest = np.ones(len(self), dtype=bool)
        is_latest[superseded.to_numpy()] = False
        return is_latest

    def find_pair_events(self, pair_indices: Array) -> tuple[Array, Array]:
        """Return the `indptr` and the indices of the events of each of `pair_indices`.

        A pair index is a row of `aggregate_pairs()`.
        """
        if self.is_latest is None:
            return np.arange(len(pair_indices) + 1), pair_indices
        indptr, order = self._events_by_pair
        indptr, entries = gather_ranges(indptr, pair_indices)
        return indptr, order[entries]

    def list_pair_events(self, pair_indices: Array) -> Array:
        """Return the indices of the events of `pair_indices`, in input order if those ascend."""
        rows = self.find_pair_events(pair_indices)[1]
        return np.sort(rows) if (pair_indices[:-1] < pair_indices[1:]).all() else rows

    def expand_pair_values(self, pair_values: Array) -> Array:
        """Return, for each event, its pair's value in `pair_values`."""
        return pair_values if self.is_latest is None else pair_values[self._pair_indices]

    @cached_property
    def _interactions(self) -> Interactions:
        events = self if self.is_latest is None else self.select_rows(self.is_latest)
        columns = events.users, events.items, events.ratings, events.timestamps
        return Interactions(*columns, self.n_users, self.n_items, **self.strength_columns)

    @cached_property
    def _repeated_keys(self) -> Array:
        """The pair key of each event but the first of its pair, sorted."""
        sorted_keys = self.compute_pair_keys()
        sorted_keys.sort()
        return sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]

    @cached_property
    def _pair_indices(self) -> Array:
        """For each event, the row of its pair in `aggregate_pairs()`."""
        codes = factorize_keys(self.compute_pair_keys())[0]
        pair_indices = np.empty(self.pair_count, dtype=np.int32)
        pair_indices[codes[self.is_latest]] = np.arange(self.pair_count)
        return lookup_codes(pair_indices, codes, out=codes)

    @cached_property
    def _events_by_pair(self) -> tuple[Array, Array]:
        pair_indices = self._pair_indices
        return compute_indptr(np.bincount(pair_indices)), np.argsort(pair_indices, kind="stable")

    def _fill_column(self, name: str) -> Array:
        column = getattr(self, name)
        return np.full(len(self), OPTIONAL_COLUMN_DEFAULTS[name]) if column is None else column
