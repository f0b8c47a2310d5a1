"""Detects the roles of columns from their names, positions and values."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from reflectrec.data.schema import ReadContext, TableSchema
from reflectrec.io import event_detection
from reflectrec.io.column_aliases import (
    get_event_role_rank,
    get_role_ranks,
    is_key,
    is_non_rating,
    is_visitor_id,
    normalize_name,
)
from reflectrec.io.column_mapping import ColumnMapping
from reflectrec.io.missing_ids import find_missing_ids
from reflectrec.io.options import EVENT_ROLES, ReadOptions
from reflectrec.io.ratings import MISSING_VALUE_TEXTS, is_quantity, parse_rating, parse_ratings
from reflectrec.io.source_table import SourceTable, format_value
from reflectrec.io.timestamps import CLOCK_PATTERN, DATE_PATTERN, is_time

INFERRED_RATING_REASON = "by position: its values form a rating scale"
_TIME_VALUES_REASON = "by position: its values are times"
_DATE_FRAGMENT_PATTERN = re.compile(r"\d[-/. ]\w+[-/., ]")


def detect_columns(
    columns: ColumnMapping,
    options: ReadOptions,
    context: ReadContext,
    roles: Collection[str],
    needs_user: bool,
) -> None:
    """Assign the rest of `roles` by name, or by position if the table has no names."""
    schema, needs_rating, needs_events = context.schema, "rating" in roles, "event" in roles
    if columns.is_named:
        for role in "user", "item", "time", *["rating"] * needs_rating:
            columns.assign_by_name(role)
        _prefer_visitor_column(columns)
    if needs_events:
        event_detection.detect_event_column(columns, options, schema, needs_user)
    if columns.is_named:
        _assign_by_elimination(columns, needs_user)
    else:
        _detect_leading_time_column(columns, options, context)
        has_user = needs_user or "user" in columns.indices or _has_user_column(columns, options)
        columns.assign_by_position(*["user"] * has_user, "item")
    if needs_user and "user" not in columns.indices:
        _replace_user_with_basket(columns, options, schema)
    if "item" not in columns.indices:
        hint = ", or use `wide=True` if each item has a column" * needs_rating
        raise columns.create_error("has no item column", f"Specify it with `item_col`{hint}")
    _detect_time_columns(columns)
    if needs_events:
        event_detection.detect_weight_column(columns, options, schema)
        basket_index = event_detection.find_basket_column(columns, schema)
        if basket_index is not None and "basket" not in columns.indices:
            columns.assign_role("basket", basket_index, "by name")
    if needs_rating and "rating" not in columns.indices:
        _detect_rating_column(columns, options)
    # Detected all the same, so that a disabled column is not taken for another role.
    for role in options.disabled_roles + ["clock"] * (options.time_col == "none"):
        columns.indices.pop(role, None)


def _prefer_visitor_column(columns: ColumnMapping) -> None:
    """Replace a login ID that some rows lack with a visitor ID that more rows have."""
    table = columns.table
    indices = [i for i in columns.list_unassigned_indices() if is_visitor_id(table.column_names[i])]
    if not indices or columns.reasons.get("user") != "by name":
        return
    user_index = columns.indices["user"]
    loaded_columns = table.load_columns([user_index, *indices]).columns
    missing_counts = {
        index: find_missing_ids(column.cast(pl.String) if table.is_text else column).sum()
        for index, column in loaded_columns.items()
    }
    if (best_index := min(missing_counts, key=missing_counts.__getitem__)) != user_index:
        reason = f"by name: {format_value(table.column_names[user_index])} is empty in more rows"
        columns.assign_role("user", best_index, reason)


def _replace_user_with_basket(
    columns: ColumnMapping, options: ReadOptions, schema: TableSchema
) -> None:
    """Accept a table of baskets without users, unless a column of unknown name may be the user."""
    names = columns.table.column_names
    has_unknown_column = any(
        not get_role_ranks(name)
        and not is_non_rating(name)
        and name not in schema.column_names
        and all(get_event_role_rank(name, role) is None for role in EVENT_ROLES)
        for name in (names[index] for index in columns.list_unassigned_indices())
    )
    basket_index = event_detection.find_basket_column(columns, schema)
    if "basket" in columns.indices and options.basket_col != "none":
        if options.basket_col is not None or not has_unknown_column:
            return  # every row is in an anonymous session
    elif not has_unknown_column and basket_index is not None:
        columns.assign_role("user", basket_index, "the only column left for it")
        return
    raise columns.create_error("has no user column", "Specify it with `user_col`")


def _detect_leading_time_column(
    columns: ColumnMapping, options: ReadOptions, context: ReadContext
) -> None:
    """Assign the time role to an unnamed column of times where the user or item would be."""
    table, indices = columns.table, columns.list_unassigned_indices()
    id_count = len({"user", "item"} - columns.indices.keys())
    if "time" in columns.indices or len(indices) < 2:
        return
    has_spare_column = len(indices) > id_count
    if any(columns.has_matching_majority(index, is_time) for index in indices[id_count:][:3]):
        return
    for index in indices[:id_count]:
        cells = table.sample_cells(index)
        if not columns.has_matching_majority(index, is_time) or any(
            context.count_known_ids(role, cells) for role in ("user", "item")
        ):
            continue
        if columns.has_matching_majority(index, re.compile(DATE_PATTERN).fullmatch):
            is_time_column = has_spare_column or bool(context.vocabularies)
        else:  # ISBNs and other long IDs resemble epoch times, but repeat or vary more
            is_time_column = (
                has_spare_column
                and _is_epoch_sequence(cells)
                and (options.implicit or not _has_small_numbers(columns, indices[id_count]))
            )
        if is_time_column:
            columns.assign_role("time", index, _TIME_VALUES_REASON)
            return


def _is_epoch_sequence(cells: list[str]) -> bool:
    numbers = [parse_rating(cell[:10]) for cell in cells]
    is_mostly_distinct = 2 * len(set(cells)) > len(cells) > 2
    return is_mostly_distinct and all(map(is_time, cells)) and max(numbers) < 1.1 * min(numbers)


def _has_small_numbers(columns: ColumnMapping, index: int) -> bool:
    """Return whether most of column `index` is within ±10, as ratings are."""
    return columns.has_matching_majority(index, lambda cell: abs(parse_rating(cell)) <= 10)


def _assign_by_elimination(columns: ColumnMapping, needs_user: bool) -> None:
    """Assign a missing user or item role to the only ID column left, or by position."""
    column_names, unassigned_indices = columns.table.column_names, columns.list_unassigned_indices()
    missing_roles = [role for role in ("user", "item") if role not in columns.indices]
    candidates = {
        index: column_names[index]
        for index in unassigned_indices
        if get_role_ranks(column_names[index]).keys() <= {"title"}
    }
    key_indices = [index for index, name in candidates.items() if is_key(name)]
    bare_id_indices = [index for index, name in candidates.items() if normalize_name(name) == "id"]
    item_index, rating_index = columns.indices.get("item"), columns.indices.get("rating")
    role, matches = "item", []
    if "user" in missing_roles and not needs_user and (bare_id_indices or item_index is None):
        # In one user's history, `id` is the item, as in a table of titles.
        if item_index is None or "title" in get_role_ranks(column_names[item_index]):
            adjacent_indices = [index for index in candidates if index + 1 == rating_index]
            matches = key_indices or bare_id_indices or adjacent_indices
    elif len(missing_roles) == 1:
        role = missing_roles[0]
        other_index = columns.indices["user" if role == "item" else "item"]
        third_index = min([*unassigned_indices, *columns.indices.values()]) + 2
        matches = key_indices
        if not key_indices and rating_index == third_index and other_index < third_index:
            matches = [i for i in candidates if i < third_index and _is_entity_column(columns, i)]
        if role == "user" and not needs_user:  # the other columns may describe the items
            matches = [index for index in matches if index < other_index]
    if len(matches) == 1:
        columns.assign_role(role, matches[0], "the only column left for it")


def _is_entity_column(columns: ColumnMapping, index: int) -> bool:
    """Return False for a row key: a column such as `review_id` without a repeated value."""
    cells = columns.table.sample_cells(index)
    has_id_name = normalize_name(columns.table.column_names[index]).endswith("id")
    return not has_id_name or len(set(cells)) < len(cells)


def _has_user_column(columns: ColumnMapping, options: ReadOptions) -> bool:
    """Return whether a history without a header has a user column before the item column."""
    table = columns.table
    indices = [
        index for index in columns.list_unassigned_indices() if any(table.sample_cells(index))
    ]
    indices = [
        index
        for position, index in enumerate(indices)
        if position < 2 or not columns.has_matching_majority(index, is_time)
    ]
    if "item" in columns.indices:
        return bool(indices) and indices[0] < columns.indices["item"]
    if len(indices) != 2:
        return len(indices) > 2
    if "rating" in columns.indices or not columns.has_matching_majority(indices[1], is_quantity):
        return True
    first_cells = table.sample_cells(indices[0])
    if options.implicit or (len(first_cells) > 1 and len(set(first_cells)) == 1):
        return True
    low, high = options.scale or (-10, 10)
    is_within_scale = columns.has_matching_majority(
        indices[1], lambda cell: low <= parse_rating(cell) <= high
    )
    return len(set(first_cells)) < len(first_cells) and not is_within_scale


def _detect_time_columns(columns: ColumnMapping) -> None:
    def is_clock(index: int) -> bool:
        return columns.has_matching_majority(index, lambda cell: re.fullmatch(CLOCK_PATTERN, cell))

    column_names = columns.table.column_names
    if columns.reasons.get("time") == "by name" and is_clock(columns.indices["time"]):
        del columns.indices["time"]
    if "time" not in columns.indices:
        # A date column with an unrecognized name may hold release dates or birthdays.
        unnamed_indices = [
            index
            for index in columns.list_unassigned_indices()[:3]
            if not (columns.is_named and column_names[index])
        ]
        time_indices = [i for i in unnamed_indices if columns.has_matching_majority(i, is_time)]
        if time_indices:
            columns.assign_role("time", time_indices[0], _TIME_VALUES_REASON)
    clock_index = columns.indices.get("time", len(column_names)) + 1
    if (
        clock_index in columns.list_unassigned_indices()
        and not columns.has_matching_majority(clock_index - 1, lambda cell: ":" in cell)
        and columns.has_matching_majority(clock_index - 1, _DATE_FRAGMENT_PATTERN.search)
        and normalize_name(column_names[clock_index]) in ("", "time", "uhrzeit")
        and is_clock(clock_index)
    ):
        columns.assign_role("clock", clock_index, "the time of day of that date")


def _detect_rating_column(columns: ColumnMapping, options: ReadOptions) -> None:
    """Detect an unnamed rating column. Any other candidate is an error, as a rule."""
    table = columns.table
    if "event" in columns.indices and options.event_col != "none":
        event_detection.detect_event_value_column(columns, options)
    if "rating" in columns.indices:
        return
    indices = [
        index
        for index in columns.list_unassigned_indices()[:200]
        if not is_non_rating(table.column_names[index])
    ]
    if columns.is_event_log:
        numeric_indices = [index for index in indices if _has_small_numbers(columns, index)]
        # Without event types, a table of orders may as well be one of reviews.
        if "event" not in columns.indices and any(_has_stars(table, i) for i in numeric_indices):
            numeric_indices = [index for index in numeric_indices if _has_stars(table, index)]
        elif columns.is_named or columns.indices.keys() & {"weight", "basket"}:
            table.notes += [
                f"If {format_value(table.get_column_label(index))} holds ratings, set `rating_col`."
                for index in numeric_indices[:1]
            ]
            return
    else:
        numeric_indices = [index for index in indices if _has_quantities(table, index)]
    if not numeric_indices:
        return
    # Where times precede the items, a constant column is more likely a category or a flag.
    is_flag = (
        columns.reasons.get("time") == _TIME_VALUES_REASON
        and columns.indices["time"] < columns.indices["item"]
        and len(set(table.sample_cells(numeric_indices[0]))) == 1
    )
    if not columns.is_named and len(numeric_indices) <= 2 and not is_flag:
        other_cells = {
            cell for index in numeric_indices[1:] for cell in columns.table.sample_cells(index)
        }
        if other_cells not in ({"0", "5"}, {"", "5"}):  # 4,5 and 4,0, split at the decimal comma
            columns.assign_role("rating", numeric_indices[0], INFERRED_RATING_REASON)
            if (
                "time" not in columns.indices
                and len(other_cells) > 1
                and all(map(str.isdecimal, other_cells))
            ):
                columns.assign_role("time", numeric_indices[1], "by position")
            return
    labels = " and ".join(
        format_value(columns.table.get_column_label(index)) for index in numeric_indices[:3]
    )
    wide_hint = ", or `wide=True` if each item has a column" * (len(numeric_indices) > 2)
    raise columns.create_error(
        f"has numbers in {labels}, which may or may not be ratings",
        "Specify ratings with `rating_col`, or counts with `weight_col`, or use `implicit=True` "
        f"if there are neither{wide_hint}",
    )


def _has_stars(table: SourceTable, index: int) -> bool:
    """Return whether the sampled values are from 1 to 5, reach 5, and are mostly high."""
    numbers = parse_ratings(pl.Series(table.sample_cells(index), dtype=pl.String))
    numbers = numbers[~np.isnan(numbers)]
    is_in_range = bool(np.isin(numbers, np.arange(1, 11) / 2).all())
    return bool(is_in_range and 5 in numbers and numbers.min() < 5 and numbers.mean() >= 3)


def _has_quantities(table: SourceTable, index: int) -> bool:
    cells = table.sample_cells(index)
    if all(cell.lower() in MISSING_VALUE_TEXTS for cell in cells):  # values may start later
        column = table.read_column(index)
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
            return False
        cells = column.unique(maintain_order=True).cast(pl.String).drop_nulls()[:300].to_list()
    non_empty_cells = [cell for cell in cells if cell.strip().lower() not in MISSING_VALUE_TEXTS]
    quantity_count = sum(map(is_quantity, non_empty_cells))
    return bool(non_empty_cells) and 3 * quantity_count >= len(non_empty_cells)
