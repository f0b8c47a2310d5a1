"""Validates and encodes the event type and weight columns of a `RowValidator`."""

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.event_types import MAX_EVENT_TYPES, EventTypeTable, Meaning
from reflectrec.data.ids import normalize_ids
from reflectrec.data.schema import ReadContext
from reflectrec.errors import DataError
from reflectrec.io.dictionary_column import DictionaryColumn
from reflectrec.io.event_names import (
    RATING_EVENT_NAME,
    is_item_optional,
    is_same_event,
    normalize_event_name,
)
from reflectrec.io.event_weights import EventWeights, carries_rating, resolve_event_type
from reflectrec.io.missing_ids import find_missing_ids
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import AMBIGUOUS, UNREADABLE, parse_ratings
from reflectrec.io.row_validation import RowValidator
from reflectrec.io.source_table import format_value
from reflectrec.io.weights import parse_weights

_MAX_DISTINCT_VALUES = 10_000  # spellings, and names of rows without an item
_MAX_LISTED_NAMES = 12
_DISABLE_HINT = "ignore event types with `event_col='none'`"


def list_event_names(values: pl.Series) -> list[str] | None:
    """Return the normalized name of each of `values`: "" if missing. None if there are too many."""
    if len(values) > _MAX_DISTINCT_VALUES:
        return None
    texts = zip(normalize_ids(values), find_missing_ids(values), strict=True)
    return ["" if is_missing else normalize_event_name(text) for text, is_missing in texts]


def drop_events_without_items(
    validator: RowValidator, options: ReadOptions, context: ReadContext
) -> None:
    """Drop rows such as `session_start` that have no item. Mark the others without one."""
    items, events = (validator.encoded_columns[role] for role in ("item", "event"))
    rows = items.find_rows(find_missing_ids(items.values, context.vocabularies.get("item")))
    if not len(rows):
        return
    codes = events.codes[rows]
    never_has_item = np.bincount(codes, minlength=len(events.values)) == events.counts

    def needs_item(name: str, is_always_missing: bool) -> bool:
        if is_item_optional(name) or (name == "click" and is_always_missing):  # GA's outbound link
            return False
        event_type = resolve_event_type(name, options.event_weights)
        return not name or (event_type is not None and event_type.meaning != Meaning.SHOWN)

    names = _get_event_names(validator)
    is_invalid = np.array(list(map(needs_item, names, never_has_item, strict=True)))[codes]
    validator.mark_missing_ids("item", rows[is_invalid])
    validator.drop_valid_rows(rows[~is_invalid], "events without an item")


def separate_rating_events(
    validator: RowValidator, options: ReadOptions, context: ReadContext
) -> bool:
    """Name the rated rows that have no event type, and clear the ratings of other event types.

    Return whether only rating events carry ratings, as is so if the log or training has any.
    """
    columns, names = validator.encoded_columns, _get_event_names(validator)
    events, ratings = columns["event"], columns.get("rating")
    unnamed_rows = events.find_rows(np.array([not name for name in names], dtype=bool))
    is_rated = np.zeros(len(validator), dtype=bool)
    if ratings is not None:
        is_rated = ratings.expand_to_rows(
            ~np.isnan(parse_ratings(ratings.values, options.missing_rating))
        )
    validator.mark_invalid_rows(
        unnamed_rows[~is_rated[unnamed_rows]],
        lambda row: f"the event type {format_value(events.get_value(row) or '')} is missing",
        f"Correct it, or {_DISABLE_HINT}",
    )
    if ratings is None:
        return False
    is_rating_event = events.expand_to_rows(
        np.array([not name or carries_rating(name, options.event_weights) for name in names], bool)
    )
    invalid_count = np.count_nonzero(~is_rated[unnamed_rows])
    if not context.schema.has_rating_events and is_rating_event.sum() == invalid_count:
        return False
    if len(other_rows := np.flatnonzero(is_rated & ~is_rating_event)):
        columns["rating"] = ratings.clear_rows(other_rows)
        validator.notes.append(
            f"Only rating events carry ratings: the values of {len(other_rows):,} other events "
            "are not used."
        )
    return True


def encode_event_types(
    validator: RowValidator, options: ReadOptions
) -> tuple[Array, EventTypeTable]:
    """Return each row's type code, and the types. An unknown name raises a `DataError`."""
    column = validator.encoded_columns["event"]
    names = [name or RATING_EVENT_NAME for name in _get_event_names(validator)]
    types_by_name = {
        name: resolve_event_type(name, options.event_weights) for name in sorted(set(names))
    }
    is_unknown = np.array([types_by_name[name] is None for name in names], dtype=bool)
    if is_unknown.any():
        raise _create_unknown_name_error(validator, column, names, is_unknown)
    if len(types_by_name) > MAX_EVENT_TYPES:
        raise _create_type_count_error(validator, len(types_by_name))
    codes_by_name = {name: code for code, name in enumerate(types_by_name)}
    codes = column.expand_to_rows(np.array([codes_by_name[name] for name in names], np.int8))
    return codes, EventTypeTable.from_types(list(filter(None, types_by_name.values())))


def describe_unused_weights(
    type_table: EventTypeTable, event_weights: EventWeights, context: ReadContext
) -> list[str]:
    """Return a note for each name in `event_weights` that matches no event and is not stored."""
    return [
        f"`event_weight` names {format_value(name)}, which matches no event."
        for name in event_weights
        if name not in context.schema.options.get("event_weight", ())
        and not any(is_same_event(name, other) for other in type_table.names)
    ]


def check_weights(validator: RowValidator) -> None:
    numbers = parse_weights(validator.encoded_columns["weight"].values)
    description = "the weight {} is not a finite number or a duration"
    hint = "Correct it, or ignore weights with `weight_col='none'`"
    validator.mark_invalid_values("weight", numbers == UNREADABLE, description, hint)
    description = "the weight {} may have a decimal comma or a thousands separator"
    hint = "Write it as a plain number"
    validator.mark_invalid_values("weight", numbers == AMBIGUOUS, description, hint)
    # Dropping rows must not change the notation that the other values show.
    column = validator.encoded_columns["weight"]
    validator.encoded_columns["weight"] = DictionaryColumn(column.codes, pl.Series(numbers))


def _get_event_names(validator: RowValidator) -> list[str]:
    values = validator.encoded_columns["event"].values
    if (names := list_event_names(values)) is None:
        raise _create_type_count_error(validator, len(values))
    return names


def _create_type_count_error(validator: RowValidator, type_count: int) -> DataError:
    return DataError(
        f"{validator.table.source} has {type_count:,} event types, and the limit is "
        f"{MAX_EVENT_TYPES}. Select another column with `event_col`, or {_DISABLE_HINT}."
    )


def _create_unknown_name_error(
    validator: RowValidator, column: DictionaryColumn, names: list[str], is_unknown: Array
) -> DataError:
    row = int(column.expand_to_rows(is_unknown).argmax())
    name = names[column.codes[row]]
    other_names = sorted({names[code] for code in np.flatnonzero(is_unknown)} - {name})
    listed_names = ", ".join(map(format_value, other_names[:_MAX_LISTED_NAMES]))
    if len(other_names) > _MAX_LISTED_NAMES:
        listed_names += f" and {len(other_names) - _MAX_LISTED_NAMES:,} more"
    return DataError(
        f"{validator.table.source}, {validator.format_location(row)}: the event type "
        f"{format_value(column.get_value(row))} is unknown"
        f"{f', as are {listed_names}' if other_names else ''}. Set `event_weight` to a weight or "
        f"a known name for each, as in `event_weight={[f'{name}=0.5']}` or "
        f"`event_weight={[f'{name}=purchase']}`, or {_DISABLE_HINT}."
    )
