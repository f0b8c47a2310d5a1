"""One user's history as Python values: `{item: rating}`, or a list of items or of such pairs.

These bypass the table reader, which would take longer than the query itself.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.dataset import Dataset
from reflectrec.data.events import EventLog
from reflectrec.data.frame_format import get_frame_library
from reflectrec.data.ids import normalize_id
from reflectrec.data.scale import Scale
from reflectrec.data.schema import TableSchema
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.errors import DataError
from reflectrec.io.column_aliases import get_role_ranks
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import parse_rating

ANONYMOUS_USER = "history"  # the user ID of a history without a user column
_ANONYMOUS_VOCABULARY = Vocabulary(pl.Series([ANONYMOUS_USER]))
_log = logging.getLogger(__name__)


def list_history_entries(source: Any) -> list[tuple[Any, Any]] | None:
    """Return the unparsed (item, rating) pairs of `source`, or None if it is not such a history."""
    if get_frame_library(source) == "pandas" and source.ndim == 1 and source.index.nlevels == 1:
        has_items = "item" in get_role_ranks(str(source.name)) or source.dtype.kind not in "iuf"
        has_default_index = source.index.equals(source.reset_index(drop=True).index)
        is_list = has_items or (source.dtype.kind != "f" and has_default_index)
        source = source.tolist() if is_list else list(source.items())
    elif isinstance(source, pl.Series) or (isinstance(source, np.ndarray) and source.ndim == 1):
        source = list(source)
    if isinstance(source, Mapping):
        return list(source.items()) if all(map(_is_scalar, source.values())) else None
    if not isinstance(source, list | tuple | set | frozenset):
        return None
    if all(map(_is_scalar, source)):
        return [(item, None) for item in source]
    if all(isinstance(entry, list | tuple) and len(entry) == 2 for entry in source):
        return [(item, rating) for item, rating in source]
    if all(isinstance(e, Mapping) and {"item"} <= e.keys() <= {"item", "rating"} for e in source):
        return [(entry["item"], entry.get("rating")) for entry in source]
    return None


def find_value_role(
    entries: list[tuple[Any, Any]], options: ReadOptions, schema: TableSchema
) -> str | None:
    """Return "event" or "weight" if training had that column and the values of `entries` fit it."""
    roles = schema.role_indices.keys() & {"event", "weight"} - set(options.disabled_roles)
    if not roles or not (values := [value for _, value in entries if value is not None]):
        return None
    if "event" in roles and all(isinstance(v, str) and parse_rating(v) == math.inf for v in values):
        return "event"
    return "weight" if "weight" in roles and "rating" not in schema.role_indices else None


def build_history_dataset(entries: list[tuple[Any, Any]], options: ReadOptions) -> Dataset:
    """Return the result of `list_history_entries` as the events of `ANONYMOUS_USER`."""
    ratings = (
        np.full(len(entries), np.nan) if options.implicit else _parse_ratings(entries, options)
    )
    low, high = options.scale or (-math.inf, math.inf)
    if len(invalid_rows := (np.isinf(ratings) | (ratings < low) | (ratings > high)).nonzero()[0]):
        item, value = entries[invalid_rows[0]]
        message = (
            f"The rating of item {item!r} is {value!r}. Expected a number, or None for no rating."
        )
        if math.isfinite(rating := ratings[invalid_rows[0]]):
            message = describe_off_scale_rating(rating, item, Scale(low, high))
        if not options.skip_bad_rows:
            raise DataError(message)
        _log.warning("Skipped %s of the history's entries. %s", len(invalid_rows), message)
        entries = [entries[row] for row in np.delete(np.arange(len(entries)), invalid_rows)]
        ratings = np.delete(ratings, invalid_rows)
    indices_by_id: dict[str, int] = {}
    items = [
        indices_by_id.setdefault(normalize_id(item), len(indices_by_id)) for item, _ in entries
    ]
    users, item_ids = (
        np.zeros(len(items), np.int32),
        pl.Series(list(indices_by_id), dtype=pl.String),
    )
    events = EventLog(users, np.array(items, np.int32), ratings, None, 1, len(indices_by_id))
    scale = Scale(low, high, declared=True) if options.scale else Scale.from_ratings(ratings)
    return Dataset(_ANONYMOUS_VOCABULARY, Vocabulary(item_ids), events, scale)


def describe_off_scale_rating(rating: float, item: Any, scale: Scale) -> str:
    return (
        f"The rating {rating:g} of item {item!r} is outside the model's scale, {scale.low:g} to "
        f"{scale.high:g}. Correct it, or train again with a wider `scale`."
    )


def _parse_ratings(entries: list[tuple[Any, Any]], options: ReadOptions) -> Array:
    """Return NaN for a missing rating, and infinity for a value that is not a rating."""
    ratings = np.array(
        [v if type(v) is float else _parse_rating(v) for _, v in entries], np.float64
    )
    for text in (str(value).strip().lower() for value in options.missing_rating):
        is_same_text = np.array([str(value).strip().lower() == text for _, value in entries], bool)
        ratings[is_same_text | (np.isfinite(ratings) & (ratings == parse_rating(text)))] = np.nan
    return ratings


def _parse_rating(value: Any) -> float:
    if isinstance(value, str):
        return parse_rating(value)
    try:
        return math.nan if value is None else float(value)
    except TypeError, ValueError, OverflowError:
        return math.inf


def _is_scalar(value: Any) -> bool:
    return not hasattr(value, "__len__") or isinstance(value, str | bytes)
