"""Nets the events of each user-item pair: consumption, interest, returns and negative events."""

from dataclasses import dataclass

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.event_types import EventTypeTable, Meaning

# Of a pair's events, the latest one of the highest precedence decides whether it is negative. So a
# removal from a cart overrides views and carts but not a purchase, and a dislike overrides all.
_WEAK, _MODERATE, _STRONG = range(3)
_MIN_MODERATE_WEIGHT = 0.5
_BALANCE_TOLERANCE = 1e-6  # relative, for the rounding error of float32 quantities


@dataclass(frozen=True)
class PairEvents:
    """The columns of an event log that netting reads."""

    pair_indices: Array
    pair_count: int
    event_types: Array
    type_table: EventTypeTable
    meanings: Array
    quantities: Array | None
    timestamps: Array | None


@dataclass(frozen=True)
class TypeTotals:
    """The pairs that have positive events of one type, after netting."""

    name: str
    weight: float
    pair_indices: Array
    counts: Array  # of events; a partial return leaves a fraction
    quantities: Array | None  # their sum; NaN if none of a pair's events has one


@dataclass(frozen=True)
class PairTotals:
    by_type: list[TypeTotals]
    is_seen: Array  # per pair: consumed, undone or negative, so that a default list omits it


def compute_pair_totals(events: PairEvents) -> PairTotals:
    pairs, meanings = events.pair_indices, events.meanings
    kept_fractions = _compute_kept_fractions(events)
    is_negative = _find_negative_pairs(events, kept_fractions == 0)
    is_consumption = meanings == Meaning.CONSUMED
    is_seen = is_negative.copy()
    is_seen[pairs[is_consumption]] = True
    amounts = np.where(is_consumption, kept_fractions[pairs], meanings == Meaning.INTEREST)
    is_counted = (amounts > 0) & ~is_negative[pairs]
    by_type = []
    for code, (name, _, weight) in enumerate(events.type_table.list_types()):
        rows = np.flatnonzero(is_counted & (events.event_types == code))
        if not len(rows):
            continue
        counts = np.bincount(pairs[rows], amounts[rows])
        pair_indices, quantities = np.flatnonzero(counts), None
        if events.quantities is not None:
            rows = rows[events.quantities[rows] > 0]
            sums = np.bincount(pairs[rows], events.quantities[rows] * amounts[rows], len(counts))
            quantities = np.where(sums > 0, sums, np.nan)[pair_indices].astype(np.float32)
        counts = counts[pair_indices].astype(np.float32)
        by_type.append(TypeTotals(name, weight, pair_indices, counts, quantities))
    return PairTotals(by_type, is_seen)


def _compute_kept_fractions(events: PairEvents) -> Array:
    """Return the fraction of each pair's consumed quantity that no event has undone.

    An undoing event cancels only earlier consumption, so the running balance never falls below 0.
    """
    pairs, fractions = events.pair_indices, np.ones(events.pair_count, dtype=np.float32)
    is_undoing = events.meanings == Meaning.UNDOING
    if not is_undoing.any():
        return fractions
    fractions[pairs[is_undoing]] = 0
    is_balanced = is_undoing | (events.meanings == Meaning.CONSUMED)
    rows = np.flatnonzero(is_balanced & (fractions[pairs] == 0))
    # At equal or unknown times, consumption comes first.
    time_keys = [] if events.timestamps is None else [events.timestamps[rows]]
    rows = rows[np.lexsort((is_undoing[rows], *time_keys, pairs[rows]))]
    is_undoing, is_start = is_undoing[rows], np.diff(pairs[rows], prepend=-1) > 0
    starts, groups = np.flatnonzero(is_start), is_start.cumsum() - 1
    quantities = np.ones(len(rows))
    if events.quantities is not None:
        quantities = np.abs(events.quantities[rows], dtype=np.float64)
    has_quantity = quantities > 0
    consumed = np.where(has_quantity, quantities, 1) * ~is_undoing
    totals = np.add.reduceat(consumed, starts)
    # As fractions of the pair's total. Without a quantity, an undoing event cancels all of it.
    undone = np.where(has_quantity, quantities, np.inf)
    changes = np.where(is_undoing, -undone, consumed) / np.maximum(totals, 1e-30)[groups]
    changes = changes.clip(min=-1)
    sums = changes.cumsum()
    sums -= (sums - changes)[starts][groups]
    balances = np.add.reduceat(changes, starts) - np.minimum.reduceat(sums, starts).clip(max=0)
    fractions[pairs[rows[starts]]] = np.where(balances > _BALANCE_TOLERANCE, balances, 0)
    return fractions


def _find_negative_pairs(events: PairEvents, is_undone: Array) -> Array:
    """Return which pairs are in `is_undone`, or are decided by a negative event."""
    pairs, meanings = events.pair_indices, events.meanings
    is_negative = np.zeros(events.pair_count, dtype=bool)
    is_negative[pairs[meanings == Meaning.NEGATIVE]] = True
    if is_negative.any():
        rows = np.flatnonzero(is_negative[pairs] & (meanings != Meaning.SHOWN))
        rows = rows[meanings[rows] != Meaning.UNDOING]
        weights = np.array(events.type_table.weights)[events.event_types[rows]]
        is_strong = (meanings[rows] == Meaning.CONSUMED) | (weights <= -1)
        is_weak = (meanings[rows] == Meaning.INTEREST) & (weights < _MIN_MODERATE_WEIGHT)
        precedences = np.select([is_strong, is_weak], [_STRONG, _WEAK], _MODERATE)
        time_keys = [] if events.timestamps is None else [events.timestamps[rows]]
        rows = rows[np.lexsort((*time_keys, precedences, pairs[rows]))]
        deciding_rows = rows[np.diff(pairs[rows], append=-1) != 0]
        is_negative[pairs[deciding_rows]] = meanings[deciding_rows] == Meaning.NEGATIVE
    return is_negative | is_undone
