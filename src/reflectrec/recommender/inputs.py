"""Reads a query's arguments with the vocabularies, scale and stored options of its model."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

import polars as pl

from reflectrec.data.dataset import Dataset
from reflectrec.data.frame_format import FrameFormat, get_frame_library
from reflectrec.data.ids import normalize_ids
from reflectrec.data.scale import Scale
from reflectrec.data.schema import ReadContext, TableSchema
from reflectrec.errors import DataError, SettingsError
from reflectrec.io.event_weights import merge_event_weights
from reflectrec.io.formats.dispatch import is_file
from reflectrec.io.histories import describe_off_scale_rating, list_history_entries
from reflectrec.io.options import DEFAULT_READ_OPTIONS, ReadOptions
from reflectrec.io.read import (
    read_dataset,
    read_frame_format,
    read_history,
    read_item_filter,
    read_pairs,
)
from reflectrec.io.reading_log import log_reading
from reflectrec.recommender.filters import FilterList
from reflectrec.recommender.state import ModelState

_ACCUMULATED_OPTIONS = "missing_rating", "ignore_user"


def parse_read_options(keywords: dict[str, Any], schema: TableSchema | None = None) -> ReadOptions:
    """Return the options in a call's extra `keywords`, applied over those stored in `schema`."""
    stored_options = {} if schema is None else schema.options
    if not keywords and not stored_options:
        return DEFAULT_READ_OPTIONS
    names = [field.name for field in fields(ReadOptions)]
    if unknown_names := [name for name in keywords if name not in names]:
        raise SettingsError(
            f"There is no option {unknown_names[0]!r}. A model's settings go to its class, as in "
            f"CRANet(hidden=500). The options for reading are: {', '.join(names)}."
        )
    requested = {name: value for name, value in keywords.items() if value is not None}
    options = ReadOptions(**stored_options | requested)
    accumulated: dict[str, Any] = {
        name: (*stored_options[name], *getattr(options, name))
        for name in _ACCUMULATED_OPTIONS
        if name in stored_options and name in requested
    }
    stored_weights = stored_options.get("event_weight", {})
    event_weights = merge_event_weights(stored_weights, options.event_weights)
    return replace(options, **accumulated, event_weight=event_weights)


def create_read_context(dataset: Dataset) -> ReadContext:
    """Return the context in which a model of `dataset` would read further tables."""
    return ReadContext(dataset.schema, {"user": dataset.users, "item": dataset.items})


def create_event_options(model_state: ModelState, keywords: dict[str, Any]) -> ReadOptions:
    """Return the options for new events. A rating outside the model's scale is then a bad row."""
    options, scale = parse_read_options(keywords, model_state.schema), model_state.scale
    if scale is None:
        return replace(options, implicit=True, rating_col=None, scale=None)
    if scale.low < scale.high and not options.implicit:
        return replace(options, scale=(scale.low, scale.high))
    return options


def read_query_history(source: Any, model_state: ModelState, options: ReadOptions) -> Dataset:
    """Return the history in `source`, of one user or of many."""
    history = read_history(source, options, model_state.read_context)
    if history.reading:
        log_reading(history.reading, len(history.events))
    _check_ratings(history, model_state.scale)
    return history


def read_new_rows(source: Any, model_state: ModelState, keywords: dict[str, Any]) -> Dataset:
    """Return the rows of an update. Two unnamed values are a user and an item."""
    if (entries := list_history_entries(source)) and _is_history(source, entries, model_state):
        raise DataError(
            f"New rows need a column of users; got one user's history, starting with the item "
            f"{entries[0][0]!r}. Give rows of (user, item) or (user, item, rating)."
        )
    dataset = read_dataset(
        source, create_event_options(model_state, keywords), model_state.read_context
    )
    _check_ratings(dataset, model_state.scale)
    return dataset


def read_queried_pairs(
    source: Any, model_state: ModelState, keywords: dict[str, Any]
) -> tuple[pl.DataFrame, FrameFormat]:
    """Return `user`, `item` and any `timestamp`, and the format of the result."""
    options, context = parse_read_options(keywords, model_state.schema), model_state.read_context
    frame_format = model_state.frame_format
    if _is_pair_sequence(source):
        users, items = [pair[0] for pair in source], [pair[1] for pair in source]
        table = normalize_ids(users).to_frame("user").hstack([normalize_ids(items).alias("item")])
        return table, frame_format.adapt_to_query(users, items)
    if get_frame_library(source):
        frame_format = read_frame_format(source, options, context)
    return read_pairs(source, options, context), frame_format


def read_filter_list(source: Any, context: ReadContext) -> FilterList | None:
    """Return the allow or exclude list in `source`: IDs, pairs, `{user: items}` or a table."""
    if source is None:
        return None
    is_column_mapping = isinstance(source, Mapping) and "item" in source
    if is_file(source) or hasattr(source, "columns") or is_column_mapping:
        table = read_item_filter(source, context)
        return FilterList(table["item"], table.get_column("user", default=None))
    if isinstance(source, Mapping) and all(map(_is_collection, source.values())):
        source = [(user, item) for user, items in source.items() for item in normalize_ids(items)]
    if _is_pair_sequence(source) and source:
        user_ids, item_ids = map(normalize_ids, zip(*source, strict=True))
        return FilterList(item_ids, user_ids)
    return FilterList(
        normalize_ids(source.drop_nulls() if isinstance(source, pl.Series) else source)
    )


def _check_ratings(dataset: Dataset, scale: Scale | None) -> None:
    """Check what the reader cannot: a `Dataset` read earlier, or a model of constant ratings."""
    if scale is None:
        return
    events = dataset.events
    if len(rows := ((events.ratings < scale.low) | (events.ratings > scale.high)).nonzero()[0]):
        item_id = dataset.items.ids[int(events.items[rows[0]])]
        raise DataError(describe_off_scale_rating(events.ratings[rows[0]], item_id, scale))


def _is_history(source: Any, entries: list[tuple[Any, Any]], model_state: ModelState) -> bool:
    """Return whether `entries`, parsed from `source`, are (item, rating) and not (user, item)."""
    if not _is_pair_sequence(source):
        return not isinstance(source, Mapping) or not source.keys() >= {"user", "item"}
    first_values, second_values = ([str(entry[index]) for entry in entries] for index in (0, 1))
    count_known_ids = model_state.read_context.count_known_ids
    is_user_item = count_known_ids("user", first_values) or count_known_ids("item", second_values)
    return not is_user_item and count_known_ids("item", first_values) > 0


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _is_pair_sequence(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(
        isinstance(each, list | tuple) and len(each) == 2 for each in source
    )
