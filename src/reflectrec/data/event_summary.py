"""The counts of an event log that `inspect` and `info` show."""

from typing import Any

import numpy as np

from reflectrec.data.event_types import Meaning
from reflectrec.data.events import EventLog
from reflectrec.data.vocabulary import Vocabulary


def summarize_events(events: EventLog, users: Vocabulary) -> dict[str, Any]:
    """Return JSON values. `users` does not count anonymous sessions; `rows` and `events` do."""
    return {
        "rows": events.pair_count,
        "events": len(events),
        "users": len(users) - users.session_count,
        "sessions": users.session_count,
        "items": events.n_items,
        "event_types": [] if events.is_plain else _count_event_types(events),
    }


def _count_event_types(events: EventLog) -> list[dict[str, Any]]:
    """Return a row per type, and another for each meaning that a quantity gives to its events."""
    codes = events.meanings.astype(np.int16)
    if events.event_types is not None:
        codes += events.event_types.astype(np.int16) * len(Meaning)
    counts = np.bincount(codes, minlength=len(events.type_table) * len(Meaning))
    rows = []
    for (name, type_meaning, weight), type_counts in zip(
        events.type_table.list_types(), counts.reshape(-1, len(Meaning)).tolist(), strict=True
    ):
        for meaning in Meaning:
            row = {"name": name, "count": type_counts[meaning], "meaning": meaning.name.lower()}
            if meaning == type_meaning:
                rows.append(row | {"weight": weight})
            else:
                rows.append(row | {"quantity": "zero" if meaning == Meaning.SHOWN else "negative"})
    return sorted((row for row in rows if row["count"]), key=lambda row: -row["count"])
