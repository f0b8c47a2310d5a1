"""Detects the columns of a table of titles, and of an allow or exclude list."""

import polars as pl

from reflectrec.data.schema import ReadContext
from reflectrec.io import column_aliases
from reflectrec.io.column_mapping import ColumnMapping
from reflectrec.io.layout import (
    IGNORED_LINE_PATTERN,
    SAMPLE_ROW_COUNT,
    UNSUPPORTED_LINE_DESCRIPTION,
    UNSUPPORTED_LINE_PATTERN,
    is_number,
)
from reflectrec.io.schema_matching import match_schema
from reflectrec.io.source_table import SourceTable


def find_title_columns(table: SourceTable) -> ColumnMapping:
    """Assign item and title by name, or else to the first column and the first text column."""
    columns = ColumnMapping(table)
    if columns.is_named:
        columns.assign_by_name("title")
        _detect_item_column(columns, allow_position=True)
    else:
        columns.assign_by_position("item")
    if "title" not in columns.indices and "item" in columns.indices:
        non_empty_indices = [
            index for index in columns.list_unassigned_indices() if any(table.sample_cells(index))
        ]
        text_indices = [
            index
            for index in non_empty_indices
            if not columns.has_matching_majority(index, is_number)
        ] or non_empty_indices
        # Several named text columns are ambiguous if none has a title alias.
        if len(text_indices) == 1 or (text_indices and not columns.is_named):
            columns.assign_role("title", text_indices[0], "by position")
    for role in "item", "title":
        if role not in columns.indices:
            raise columns.create_error(f"has no {role} column", f"Add a column named {role!r}")
    return columns


def select_id_line_table(table: SourceTable, context: ReadContext) -> SourceTable:
    """Return the lines of `table` as one column, if that finds at least as many known items.

    An item such as `book`, `1,050` or `Apollo 13` would otherwise be a header, or two cells.
    """
    if (items := context.vocabularies.get("item")) is None:
        return table
    head = table.read_lines(SAMPLE_ROW_COUNT)
    if head is None or not items.contains(head["cell"]).any():
        return table
    cell_counts = (
        context.count_known_ids("item", table.sample_cells(i))
        for i in range(len(table.column_names))
    )
    lines = table.read_lines()
    assert lines is not None
    is_known = pl.Series(items.contains(lines["cell"]))
    if is_known.sum() < max(cell_counts, default=0):
        return table
    lines = lines.filter(
        is_known | (lines["is_body"] & ~lines["cell"].str.contains(IGNORED_LINE_PATTERN))
    )
    has_header = len(table.column_names) == 1 and lines["is_body"].all()
    is_unsupported = lines["cell"].str.contains(UNSUPPORTED_LINE_PATTERN)
    is_unsupported &= pl.Series(~items.contains(lines["cell"]))
    return SourceTable(
        table.source,
        "text, one ID on each line",
        table.column_names if has_header else [""],
        lambda _: lines["cell"],
        lines["line"],
        location_unit="line",
        is_text=True,
        is_escaped=True,
        malformed_rows=dict.fromkeys(is_unsupported.arg_true(), UNSUPPORTED_LINE_DESCRIPTION),
    )


def find_filter_columns(table: SourceTable, context: ReadContext) -> ColumnMapping:
    """Assign the item column, and the user column if the list is per user.

    A single row without a header is a list of items, unless it is a user and an item.
    """
    columns = ColumnMapping(table)
    if len(table.column_names) > 1 and columns.is_named:
        match_schema(columns, context, ("user", "item"), needs_user=False)
        if "item" not in columns.indices:
            _detect_item_column(columns, allow_position=False)
        if "item" not in columns.indices:
            raise columns.create_error("has no item column", "Add a column named 'item'")
        _detect_filter_user_column(columns, context)
    elif len(table.column_names) > 1 and _has_leading_user_column(columns, context):
        columns.assign_by_position("user", "item")
    elif cells := _get_single_row(table):
        column = pl.Series([cell for cell in cells if cell], dtype=pl.String)
        columns = ColumnMapping(
            SourceTable(table.source, table.format_name, [""], lambda _: column, is_text=True)
        )
    else:
        columns.assign_by_position("item")
    columns.indices.setdefault("item", 0)
    return columns


def _get_single_row(table: SourceTable) -> list[str] | None:
    """Return the cells of a table that is one line of IDs."""
    if any(table.column_names) or len(table.column_names) < 2 or len(table.sample_cells(0)) != 1:
        return None
    cells = [table.sample_cells(index)[0] for index in range(len(table.column_names))]
    return cells if len(cells) > 2 or len(set(map(is_number, cells))) == 1 else None


def _detect_filter_user_column(columns: ColumnMapping, context: ReadContext) -> None:
    """Assign the user column. A weak alias such as `account` also requires known user IDs."""
    table = columns.table
    for index in columns.list_unassigned_indices():
        rank = column_aliases.get_role_ranks(table.column_names[index]).get("user")
        if "user" in columns.indices or rank is None:
            continue
        if rank < 3 or context.count_known_ids("user", table.sample_cells(index)):
            columns.assign_role("user", index, "by name")


def _has_leading_user_column(columns: ColumnMapping, context: ReadContext) -> bool:
    """Return whether a table without a header has users, followed by items."""
    table = columns.table
    first_cells, second_cells = table.sample_cells(0), table.sample_cells(1)
    user_count = context.count_known_ids("user", first_cells)
    if not user_count or not context.count_known_ids("item", second_cells):
        return False
    if context.count_known_ids("item", first_cells) < user_count:
        return True
    if table.library is not None:  # Python pairs are (user, item), as they are for `predict`
        return True
    if _get_single_row(table):
        return False
    raise columns.create_error(
        "could start with users or with items",
        "Add the header 'user,item', or one that starts with 'item'",
    )


def _detect_item_column(columns: ColumnMapping, allow_position: bool) -> None:
    """Assign the item column of a catalog: the first with the best rank. `id` is an alias."""
    column_names = columns.table.column_names
    unassigned_indices = columns.list_unassigned_indices()
    ranks = {
        index: column_aliases.get_role_ranks(column_names[index]).get("item")
        for index in unassigned_indices
    }
    for index in unassigned_indices:
        if column_aliases.normalize_name(column_names[index]) == "id":
            ranks[index] = 2
        elif (
            ranks[index] is None
            and column_aliases.is_key(column_names[index])
            and not column_aliases.get_role_ranks(column_names[index])
        ):
            ranks[index] = 5
    if matching_ranks := {index: rank for index, rank in ranks.items() if rank is not None}:
        columns.assign_role("item", min(matching_ranks, key=matching_ranks.__getitem__), "by name")
    elif allow_position and len(column_names) == 2:
        columns.assign_role("item", int(columns.indices.get("title") == 0), "by position")
