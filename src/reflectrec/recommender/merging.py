"""Merges new events into stored ones, for an update and for a history in a query."""

from typing import NamedTuple

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.events import EventLog


class MergeResult(NamedTuple):
    events: EventLog  # the stored events, then `added_events`
    added_events: EventLog  # the new events that do not duplicate a stored one
    counts: dict[str, int]  # of the new events' pairs: new, corrected, repeated and ignored


def merge_events(stored_events: EventLog, new_events: EventLog) -> MergeResult:
    """Append `new_events` to `stored_events`. Merging the same events again changes nothing."""
    may_overlap = (
        new_events.user_counts[stored_events.users] * new_events.item_counts[stored_events.items]
    )
    overlap = stored_events.select_rows(np.flatnonzero(may_overlap))
    pair_count = new_pair_count = new_events.pair_count
    corrected_count = repeated_count = 0
    combined = overlap.concatenate(new_events)
    if len(overlap) and (is_winner := combined.is_latest) is not None:
        labels = _label_equal_events(combined, overlap, new_events)
        keys, is_new = combined.compute_pair_keys(), np.arange(len(combined)) >= len(overlap)

        def find_changes(mask: Array) -> Array:
            """Mark each pair's latest event that the events in `mask` alone would not give."""
            is_latest = combined.select_rows(mask).is_latest
            latest_labels = labels[mask] if is_latest is None else labels[mask][is_latest]
            return is_winner & ~np.isin(labels, latest_labels)

        is_change, is_stored_pair = find_changes(~is_new), np.isin(keys, keys[~is_new])
        new_pair_count = int((is_change & ~is_stored_pair).sum())
        is_rated = ~np.isnan(combined.ratings)
        corrected_keys = keys[is_change & is_stored_pair & is_rated]
        # A duplicate is dropped, unless it is needed to restore its pair's rating.
        keep_mask = ~is_new | _find_surplus_events(labels, is_new)
        repeated_keys = keys[keep_mask & is_new & is_stored_pair & ~is_rated]
        corrected_count = len(corrected_keys)
        repeated_count = len(np.setdiff1d(repeated_keys, corrected_keys))
        new_events = new_events.select_rows((keep_mask | find_changes(keep_mask))[is_new])
    counts = {
        "new_rows": new_pair_count,
        "corrected_rows": corrected_count,
        "ignored_rows": pair_count - new_pair_count - corrected_count - repeated_count,
    }
    if repeated_count:
        counts["repeated_rows"] = repeated_count
    return MergeResult(stored_events.concatenate(new_events), new_events, counts)


def _label_equal_events(combined: EventLog, *parts: EventLog) -> Array:
    """Return an integer per event. A weight or basket counts only if both `parts` have them."""
    columns = combined.get_columns()
    for name in "weights", "baskets":
        if any(getattr(part, name) is None for part in parts):
            columns.pop(name, None)
    return pl.DataFrame(columns).to_struct().rank("dense").to_numpy()


def _find_surplus_events(labels: Array, is_new: Array) -> Array:
    """Mark each new event whose label has occurred among the new ones more often than stored."""
    stored_counts = np.bincount(labels[~is_new], minlength=labels.max() + 1)
    occurrences = pl.DataFrame({"label": labels, "is_new": is_new}).select(
        pl.col("is_new").cum_sum().over("label")
    )
    return is_new & (occurrences.to_series().to_numpy() > stored_counts[labels])
