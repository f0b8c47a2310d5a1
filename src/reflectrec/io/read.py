"""Reads ratings, pairs, histories, titles and ID lists from any source.

`context` describes the model that a source is read for: its IDs and its training schema.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from reflectrec.data.dataset import Dataset
from reflectrec.data.frame_format import FrameFormat, get_frame_library
from reflectrec.data.ids import PADDING, normalize_ids
from reflectrec.data.schema import NO_CONTEXT, ReadContext
from reflectrec.errors import DataError
from reflectrec.io import cleaning, movielens
from reflectrec.io.assembly import (
    PAIR_ROLES,
    assign_roles,
    build_dataset,
    create_row_validator,
    describe_reading,
    infer_frame_format,
    read_id_column,
)
from reflectrec.io.column_mapping import ColumnMapping
from reflectrec.io.formats.dispatch import open_table
from reflectrec.io.formulas import unescape_formulas
from reflectrec.io.histories import build_history_dataset, find_value_role, list_history_entries
from reflectrec.io.item_lists import find_filter_columns, find_title_columns, select_id_line_table
from reflectrec.io.layout import DetectionOptions
from reflectrec.io.opening import (
    check_table_size,
    create_detection_options,
    open_source,
    open_wide_table,
)
from reflectrec.io.options import DEFAULT_READ_OPTIONS, EVENT_ROLES, ReadOptions
from reflectrec.io.reading_log import log_reading
from reflectrec.io.row_validation import RowValidator
from reflectrec.io.source_table import format_value
from reflectrec.io.sources import TITLE_FILENAME_PATTERN
from reflectrec.serialization.permissions import find_restrictions

_MIN_CATALOG_ROWS = 100  # from this size, a table without a repeated user may be a catalog


def read_dataset(
    source: Any, options: ReadOptions = DEFAULT_READ_OPTIONS, context: ReadContext = NO_CONTEXT
) -> Dataset:
    """Read interactions from a path, `-`, a MovieLens name, a frame, a matrix or rows."""
    if isinstance(source, Dataset):
        return source
    if movielens.is_dataset_name(source):
        archive = movielens.fetch_archive(source)
        dataset = read_dataset(archive, options, context)
        reading = dataset.reading | {"source": source}
        return replace(dataset, reading=reading, restrictions=()).with_titles(read_titles(archive))
    dataset = _read_interactions(source, options, context, needs_user=True)
    is_positional = (
        dataset.scale is None and dataset.reading["columns"]["item"]["why"] == "by position"
    )
    is_catalog = (
        _MIN_CATALOG_ROWS
        <= len(dataset.events)
        == len(dataset.users.ids)
        < 1.1 * len(dataset.items.ids)
    )
    is_event_log = any(role in dataset.schema.role_indices for role in EVENT_ROLES)
    is_declared = options.implicit or is_event_log
    if is_positional and is_catalog and not is_declared and not context.vocabularies:
        raise DataError(
            f"{dataset.reading['source']} has each value of its first column only once, like a "
            "table of titles. Pass it as `items`, or use `implicit=True` if these are interactions."
        )
    return dataset


def read_history(
    source: Any, options: ReadOptions = DEFAULT_READ_OPTIONS, context: ReadContext = NO_CONTEXT
) -> Dataset:
    """Read the events of one or more users. Without a user column, the user is anonymous.

    `source` is a table, `{item: rating}`, a list of items, or a list of (item, rating) pairs.
    """
    if isinstance(source, Dataset):
        return source
    if (entries := list_history_entries(source)) is not None:
        if (role := find_value_role(entries, options, context.schema)) is None:
            return build_history_dataset(entries, options)
        source = [{"item": item, role: value} for item, value in entries]
        role_column: dict[str, Any] = {f"{role}_col": role}
        options = replace(options, **role_column)
    return _read_interactions(source, options, context, needs_user=False)


def read_pairs(
    source: Any, options: ReadOptions = DEFAULT_READ_OPTIONS, context: ReadContext = NO_CONTEXT
) -> pl.DataFrame:
    """Return `user`, `item` and any `timestamp` in microseconds, for every row in order."""
    if isinstance(source, Dataset):
        table, timestamps = source.to_frame().select("user", "item"), source.interactions.timestamps
        return table if timestamps is None else table.with_columns(timestamp=timestamps)
    if isinstance(source, tuple) and len(source) == 2 and all(map(np.isscalar, source)):
        source = [source]
    columns = _find_pair_columns(source, options, context)
    # No row may be skipped, because the results must align with the input rows.
    validator = create_row_validator(columns, None, context)
    cleaning.check_times(validator, options, context)
    validator.raise_or_drop_invalid_rows()
    pairs = {role: read_id_column(validator, role, context) for role in ("user", "item")}
    log_reading(describe_reading(validator, columns), len(validator))
    if (timestamps := cleaning.fill_timestamps(validator, "max")) is not None:
        pairs["timestamp"] = pl.Series(timestamps)
    return pl.DataFrame(pairs)


def read_titles(source: Any, context: ReadContext = NO_CONTEXT) -> pl.DataFrame:
    """Return `item` and `title` from a table or mapping. A repeated item has its last title."""
    if movielens.is_dataset_name(source):
        source = movielens.fetch_archive(source)
    elif get_frame_library(source) == "pandas" and source.ndim == 1:
        source = source.dropna().to_dict()
    if isinstance(source, Mapping) and all(isinstance(title, str) for title in source.values()):
        source = {"item": list(source), "title": list(source.values())}
    detection_options = DetectionOptions(
        filename_pattern=TITLE_FILENAME_PATTERN, default_encoding=context.schema.encoding
    )
    table = check_table_size(open_table(source, detection_options))
    role_indices = find_title_columns(table).indices
    validator = RowValidator(
        table,
        table.load_id_and_text_columns(role_indices["item"], role_indices["title"]),
        role_indices,
    )
    cleaning.check_ids(validator, "item", context)
    validator.raise_or_drop_invalid_rows()
    item_column, title_column = (validator.encoded_columns[role] for role in ("item", "title"))
    texts = title_column.values.cast(pl.String).str.strip_chars(PADDING)
    texts = texts.str.normalize("NFC").str.replace_all("\u00a0", " ").replace("", None)
    titles = (unescape_formulas(texts) if table.is_escaped else texts).gather(title_column.codes)
    frame = pl.DataFrame({"item": read_id_column(validator, "item", context), "title": titles})
    if titles.is_null().all():
        raise DataError(
            f"{table.source} has no titles in "
            f"{format_value(table.get_column_label(role_indices['title']))}."
        )
    # If both 7 and 7.0 resolve to the item 7, the title of the exact spelling wins.
    source_ids = normalize_ids(item_column.values).gather(item_column.codes)
    frame = frame.sort(frame["item"] == source_ids, maintain_order=True)
    return frame.drop_nulls().unique("item", keep="last", maintain_order=True)


def read_item_filter(source: Any, context: ReadContext = NO_CONTEXT) -> pl.DataFrame:
    """Return an allow or exclude list: `item`, and also `user` if the list is per user."""
    table = open_table(
        source, create_detection_options(DEFAULT_READ_OPTIONS, context.schema, min_column_count=1)
    )
    table = select_id_line_table(table, context)
    if not table.column_names:
        return pl.DataFrame(schema={"item": pl.String})
    columns = find_filter_columns(table, context)
    validator = create_row_validator(columns, None, context, is_list=True)
    validator.raise_or_drop_invalid_rows()
    return pl.DataFrame(
        {role: read_id_column(validator, role, context) for role in columns.indices}
    )


def read_frame_format(
    source: Any, options: ReadOptions = DEFAULT_READ_OPTIONS, context: ReadContext = NO_CONTEXT
) -> FrameFormat:
    """Return the frame library and the ID types of the pairs in `source`."""
    if not get_frame_library(source):
        return FrameFormat()
    return infer_frame_format(_find_pair_columns(source, options, context))


def _read_interactions(
    source: Any, options: ReadOptions, context: ReadContext, needs_user: bool
) -> Dataset:
    restrictions, schema = find_restrictions(source), context.schema
    table = None
    if schema.wide_user_column is not None and not options.wide and options.item_col is None:
        user_col = options.user_col or schema.wide_user_column or None
        wide_options = replace(options, wide=True, user_col=user_col)
        source, table = open_wide_table(source, wide_options, context)
        options = options if table is None else wide_options
    table = table or open_source(source, options, context, is_history=not needs_user)
    return replace(build_dataset(table, options, context, needs_user), restrictions=restrictions)


def _find_pair_columns(source: Any, options: ReadOptions, context: ReadContext) -> ColumnMapping:
    table = open_source(source, replace(options, wide=False), context)
    return assign_roles(table, options, context, PAIR_ROLES)
