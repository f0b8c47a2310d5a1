"""Logs how a table was read, for calls that return no summary."""

import logging
from typing import Any

_log = logging.getLogger(__name__)


def log_reading(reading: dict[str, Any], row_count: int) -> None:
    """Log the chosen columns and the dropped rows: as a warning if bad rows were dropped."""
    level = logging.WARNING if reading.get("bad_rows") else logging.INFO
    if not reading or not _log.isEnabledFor(level):
        return
    columns = ", ".join(
        f"{role}: {column['name']!r}" for role, column in reading["columns"].items()
    )
    message = f"Read {row_count:,} rows of {reading['source']} ({columns})."
    if dropped := reading["dropped"]:
        message += f" Dropped {', '.join(f'{n:,} {reason}' for reason, n in dropped.items())}."
    _log.log(level, "%s", "\n  ".join([message, *reading["bad_rows"]]))
