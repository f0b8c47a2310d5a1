"""Builds a `Dataset` from a `SourceTable`: column roles, row validation and the event log."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from reflectrec.data.dataset import Dataset
from reflectrec.data.event_types import UNTYPED
from reflectrec.data.events import EventLog
from reflectrec.data.frame_format import FrameFormat
from reflectrec.data.scale import Scale
from reflectrec.data.schema import ReadContext, TableSchema
from reflectrec.data.vocabulary import NO_IDS, Vocabulary
from reflectrec.errors import DataError
from reflectrec.io import cleaning, event_cleaning, sessions
from reflectrec.io.column_detection import INFERRED_RATING_REASON, detect_columns
from reflectrec.io.column_mapping import ROLES, ColumnMapping, assign_requested_columns
from reflectrec.io.grids import drop_blank_grid_cells
from reflectrec.io.histories import ANONYMOUS_USER
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import parse_ratings
from reflectrec.io.row_validation import RowValidator
from reflectrec.io.schema_matching import check_schema_conflicts, match_schema
from reflectrec.io.source_table import SourceTable
from reflectrec.io.wide import find_user_column, unpivot_table

PAIR_ROLES = "user", "item", "time"


def assign_roles(
    table: SourceTable,
    options: ReadOptions,
    context: ReadContext,
    roles: Collection[str] = ROLES,
    needs_user: bool = True,
) -> ColumnMapping:
    """Assign `roles` from `options`, then from the training schema, then by detection."""
    roles = [role for role in (*roles, "clock") if role != "rating" or not options.implicit]
    if table.is_matrix and len(table.column_names) > 2:
        return _assign_matrix_roles(table, options, context.schema, roles)
    columns = assign_requested_columns(table, options, roles)
    match_schema(columns, context, roles, needs_user)
    detect_columns(columns, options, context, roles, needs_user)
    check_schema_conflicts(columns, context.schema)
    return columns


def _assign_matrix_roles(
    table: SourceTable, options: ReadOptions, schema: TableSchema, roles: Collection[str]
) -> ColumnMapping:
    """Take a matrix's values for ratings or weights: by option, as in training, or as detected."""
    trained_roles = [role for role in ("rating", "weight") if role in schema.role_indices]
    if options.weight_col not in (None, "none"):
        role, reason = "weight", "`weight_col`"
    elif options.rating_col is not None or options.scale:
        role, reason = "rating", "`scale`" if options.scale else "`rating_col`"
    elif trained_roles:
        role, reason = trained_roles[0], "as in training"
    elif options.missing_rating and not options.implicit:
        role, reason = "rating", "`missing_rating`"
    else:
        role, reason = table.column_names[2], "by its values"
    table.column_names[2] = role
    columns = assign_requested_columns(table, options, PAIR_ROLES)
    columns.assign_by_name("user")
    columns.assign_by_name("item")
    if role in roles and role not in options.disabled_roles:
        columns.assign_role(role, 2, reason)
    if missing_roles := {"user", "item"} - columns.indices.keys():
        raise columns.create_error(
            f"has no {min(missing_roles)} column", "Set both `user_col` and `item_col`"
        )
    return columns


def create_row_validator(
    columns: ColumnMapping, skip_bad_rows: bool | None, context: ReadContext, is_list: bool = False
) -> RowValidator:
    """Load the assigned columns, and mark the rows with an invalid shape or ID."""
    table = columns.table
    loaded_columns = table.load_role_columns(columns.indices)
    optional_roles = ["user"] * columns.is_event_log + ["item"] * ("event" in columns.indices)
    validator = RowValidator(
        table,
        loaded_columns,
        columns.indices,
        skip_bad_rows,
        is_list,
        context.vocabularies,
        optional_roles,
    )
    for role in "user", "item", "basket":
        if role in columns.indices:
            cleaning.check_ids(validator, role, context)
    return validator


def read_id_column(validator: RowValidator, role: str, context: ReadContext) -> pl.Series:
    distinct_ids = cleaning.resolve_distinct_ids(validator, role, context)
    return distinct_ids.gather(validator.encoded_columns[role].codes)


def build_dataset(
    table: SourceTable, options: ReadOptions, context: ReadContext, needs_user: bool
) -> Dataset:
    encoding = options.encoding or table.encoding
    schema = TableSchema(
        options=options.select_persistent_options(), encoding=encoding, sheet=table.sheet
    )
    wide_validator = None
    if options.wide:
        user_index = find_user_column(table, options).indices["user"]
        schema = replace(schema, wide_user_column=table.column_names[user_index])
        table, wide_validator = unpivot_table(table, options)
        options = replace(options, user_col=None, item_col=None, rating_col=None, time_col=None)
        context = replace(context, schema=TableSchema())
    columns = assign_roles(table, options, context, needs_user=needs_user)
    if not options.wide:
        schema = replace(
            schema, column_names=tuple(table.column_names), role_indices=dict(columns.indices)
        )
    validator = create_row_validator(columns, options.skip_bad_rows, context)
    if options.ignore_user and "user" in columns.indices:
        cleaning.drop_ignored_users(validator, options, context)
    if "event" in columns.indices:
        event_cleaning.drop_events_without_items(validator, options, context)
    if columns.is_event_log:
        sessions.drop_unattributed_rows(validator, context, needs_user)
    if "event" in columns.indices:
        has_rating_events = event_cleaning.separate_rating_events(validator, options, context)
        schema = replace(schema, has_rating_events=has_rating_events)
    if "weight" in columns.indices:
        event_cleaning.check_weights(validator)
    if "rating" in columns.indices:
        cleaning.check_ratings(validator, options)
    schema = replace(schema, date_order=cleaning.check_times(validator, options, context))
    validator.raise_or_drop_invalid_rows()
    if "rating" in columns.indices:
        is_inferred = columns.reasons["rating"] == INFERRED_RATING_REASON
        cleaning.check_scale(validator, options, columns.indices["rating"] if is_inferred else None)
        validator.raise_or_drop_invalid_rows()
    if wide_validator is not None:
        validator.merge_report(wide_validator)
    else:
        drop_blank_grid_cells(validator, columns, options)
    if not len(validator):
        counts = validator.dropped_counts.items()
        dropped = "".join(f"; dropped {count:,} {reason}" for reason, count in counts)
        example = "".join(f", as on {message}" for message in validator.bad_rows[:1])
        raise DataError(f"{table.source} has no rows of data{dropped}{example}.")
    dataset = _assemble_dataset(validator, columns, options, context, needs_user)
    return replace(dataset, schema=schema)


def _assemble_dataset(
    validator: RowValidator,
    columns: ColumnMapping,
    options: ReadOptions,
    context: ReadContext,
    needs_user: bool,
) -> Dataset:
    table = validator.table
    event_types, type_table = None, UNTYPED
    if "event" in columns.indices:
        event_types, type_table = event_cleaning.encode_event_types(validator, options)
    validator.notes += event_cleaning.describe_unused_weights(
        type_table, options.event_weights, context
    )
    items, item_ids = cleaning.encode_ids(validator, "item", context)
    if "user" in columns.indices:
        users, user_ids = cleaning.encode_ids(validator, "user", context)
    elif needs_user:  # every row is in a session
        users, user_ids = np.full_like(items, -1), NO_IDS.ids
    else:
        is_repeated = len(items) > len(item_ids) and not columns.is_event_log
        if is_repeated and columns.list_unassigned_indices():
            raise columns.create_error(
                "repeats items, but has no user column", "Specify it with `user_col`"
            )
        users, user_ids = np.zeros_like(items), pl.Series([ANONYMOUS_USER])
    baskets, basket_ids = None, NO_IDS.ids
    if "basket" in columns.indices:
        baskets, basket_ids = cleaning.encode_ids(validator, "basket", context)
        users, user_ids = sessions.add_session_users(users, user_ids, baskets, basket_ids)
    if rating_column := validator.encoded_columns.get("rating"):
        numbers = parse_ratings(rating_column.values, options.missing_rating)
        ratings = rating_column.expand_to_rows(numbers)
    else:
        numbers = ratings = np.full(len(items), np.nan)
    weight_column = validator.encoded_columns.get("weight")
    events = EventLog(
        users,
        items,
        ratings,
        cleaning.fill_timestamps(validator),
        len(user_ids),
        len(item_ids),
        event_types,
        weight_column.expand_to_rows(weight_column.values.to_numpy()) if weight_column else None,
        baskets,
        type_table,
    )
    if rating_column and events.is_latest is not None:  # a superseded rating sets no bound
        numbers = ratings[events.is_latest]
    scale = Scale.from_ratings(numbers) if rating_column else None
    if options.scale and scale:
        scale = Scale(*options.scale, declared=True)
    unused_labels = [
        table.get_column_label(index)
        for index in columns.list_unassigned_indices()
        if table.column_names[index] or any(table.sample_cells(index))
    ]
    if unused_labels:
        validator.notes.append(
            f"Not used: {', '.join(unused_labels[:8])}{', ...' * (len(unused_labels) > 8)}."
        )
    reading = describe_reading(validator, columns)
    return Dataset(
        Vocabulary(user_ids),
        Vocabulary(item_ids),
        events,
        scale,
        reading,
        infer_frame_format(columns),
        baskets=Vocabulary(basket_ids),
    )


def describe_reading(validator: RowValidator, columns: ColumnMapping) -> dict[str, Any]:
    return {
        "source": validator.table.source,
        "format": validator.table.format_name,
        "columns": columns.summary,
        "dropped": dict(validator.dropped_counts),
        "bad_rows": validator.bad_rows,
        "notes": validator.notes,
    }


def infer_frame_format(columns: ColumnMapping) -> FrameFormat:
    table = columns.table
    if table.library is None:
        return FrameFormat()
    id_types = {
        f"{role}_type": table.get_id_type(index)
        for role, index in columns.indices.items()
        if role in ("user", "item")
    }
    return FrameFormat(table.library, **id_types)
