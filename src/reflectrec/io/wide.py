"""Converts a wide table (users × items) to a long table with one row per non-empty cell."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import restore_ids
from reflectrec.errors import DataError
from reflectrec.io import column_aliases
from reflectrec.io.column_mapping import ColumnMapping
from reflectrec.io.dictionary_column import DictionaryColumn
from reflectrec.io.layout import is_number
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import parse_ratings
from reflectrec.io.row_validation import RowValidator, find_error_values
from reflectrec.io.source_table import LoadedColumns, SourceTable, format_value

# Names of non-item columns in survey exports and spreadsheets.
_NON_ITEM_PATTERN = re.compile(
    r"timestamp|date|name|username|email(address)?|comments?|remarks?|notes?|index|unnamed\d*"
    r"|(grand)?total|sum|average|avg|mean|count"
)
_MAX_SAMPLE_COLUMNS = 200


@dataclass
class LongTable(SourceTable):
    format_wide_location: Callable[[int], str] = str

    def format_location(self, row: int) -> str:
        assert self.line_numbers is not None
        location = self.format_wide_location(self.line_numbers[int(row)])
        return f"{location}, item {format_value(self.read_column(1)[int(row)])}"


def unpivot_table(sheet: SourceTable, options: ReadOptions) -> tuple[SourceTable, RowValidator]:
    """Return the long table, and the validator of the rows of `sheet`."""
    columns = find_user_column(sheet, options)
    user_index = columns.indices["user"]
    item_indices = [
        index
        for index in range(len(sheet.column_names))
        if index != user_index and _is_item_column(sheet, index)
    ]
    used_names = {sheet.column_names[index] for index in (user_index, *item_indices)}
    if skipped_names := sorted(set(sheet.column_names) - used_names - {""}):
        sheet.notes.append(f"Not taken for items: {', '.join(skipped_names)}.")
    if not item_indices:
        raise columns.create_error(
            "has no columns of items", "Omit `wide=True`, or add a header of items"
        )
    if sheet.library is None and _has_values_as_header(columns, item_indices):
        raise columns.create_error(
            "has no header of item IDs: its first row holds values like the others",
            "Add a header row, and a first column of user IDs if it has no ID column",
        )
    loaded_columns = sheet.load_columns([user_index, *item_indices])
    user_column = LoadedColumns(
        {user_index: loaded_columns.columns[user_index]}, loaded_columns.malformed_rows
    )
    validator = RowValidator(sheet, user_column, {"user": user_index}, options.skip_bad_rows)
    validator.raise_or_drop_invalid_rows()
    row_indices, users = validator.source_indices, validator.encoded_columns["user"]
    cells = [loaded_columns.columns[index].gather(row_indices) for index in item_indices]
    if not all(column.dtype == cells[0].dtype and column.dtype.is_numeric() for column in cells):
        cells = [column.cast(pl.String) for column in cells]
    ratings = DictionaryColumn.from_series(pl.concat([column.alias("rating") for column in cells]))
    entry_indices = ratings.find_rows(_find_entry_values(ratings, sheet, options))
    entry_items, entry_rows = np.divmod(entry_indices, max(len(row_indices), 1))
    order = np.argsort(entry_rows, kind="stable")
    item_ids = pl.Series([sheet.column_names[index] for index in item_indices])
    if sheet.library == "pandas":  # its column labels may be integers
        item_ids = restore_ids(item_ids, "Int64")
    long_columns = [
        users.values.gather(users.codes[entry_rows[order]]),
        item_ids.gather(entry_items[order]),
        ratings.values.gather(ratings.codes[entry_indices[order]]),
    ]
    table = LongTable(
        sheet.source,
        f"{sheet.format_name}, wide",
        ["user", "item", "rating"],
        long_columns.__getitem__,
        pl.Series(row_indices[entry_rows[order]]),
        is_text=sheet.is_text,
        is_escaped=sheet.is_escaped,
        library=sheet.library,
        notes=sheet.notes,
        encoding=sheet.encoding,
        sheet=sheet.sheet,
        get_source_id_type=lambda index: sheet.get_id_type(user_index) if index == 0 else None,
        format_wide_location=sheet.format_location,
    )
    if options.implicit:  # `check_ratings` will not run
        error_rows = find_error_values(long_columns[2]).arg_true()
        table.malformed_rows = dict.fromkeys(error_rows, "has a spreadsheet error value")
    return table, validator


def find_user_column(sheet: SourceTable, options: ReadOptions) -> ColumnMapping:
    """Assign the user column by `user_col`, by name, or else to the first non-empty column."""
    columns = ColumnMapping(sheet)
    ranks = [column_aliases.get_role_ranks(name).get("user") for name in sheet.column_names]
    # After the second column, a weak alias such as `player` may be an item.
    named_indices = [
        index for index, rank in enumerate(ranks) if rank is not None and (index < 2 or rank < 3)
    ]
    if options.user_col is not None:
        columns.assign_requested_column("user", options.user_col)
    elif named_indices:
        columns.assign_role("user", named_indices[0], "by name")
    else:
        candidate_indices = (
            index
            for index, name in enumerate(sheet.column_names)
            if "time" not in column_aliases.get_role_ranks(name)
        )
        first_index = next(
            (index for index in candidate_indices if any(sheet.sample_cells(index))), 0
        )
        next_names = sheet.column_names[first_index + 1 : first_index + 2]
        has_row_numbers = not sheet.column_names[first_index] and _has_id_or_name(next_names)
        columns.assign_role("user", first_index + has_row_numbers, "by position")
    return columns


def _has_values_as_header(columns: ColumnMapping, item_indices: list[int]) -> bool:
    """Return whether the row that was taken for the header is one user's row of values."""
    sheet = columns.table
    corner = sheet.column_names[columns.indices["user"]]
    if not corner or columns.reasons["user"] == "by name" or _has_id_or_name([corner]):
        return False
    labels = [sheet.column_names[index] for index in item_indices[:_MAX_SAMPLE_COLUMNS]]
    cells = {cell for i in item_indices[:_MAX_SAMPLE_COLUMNS] for cell in sheet.sample_cells(i)}
    if not all(is_number(label) or label in cells for label in labels):
        return False
    if is_number(corner) or len(set(labels)) < len(labels):
        return True
    is_numbering = labels[1:] == [str(number) for number in range(2, len(labels) + 1)] or (
        labels == [str(number) for number in range(len(labels))]
    )
    return not is_numbering and 2 * sum(label in cells for label in labels) > len(labels)


def _has_id_or_name(column_names: list[str]) -> bool:
    return any(column_aliases.normalize_name(name) in ("id", "name") for name in column_names)


def _is_item_column(sheet: SourceTable, index: int) -> bool:
    name = sheet.column_names[index]
    if not name:  # a non-empty unnamed column is reported as an item without an ID
        return index > 0 and any(sheet.sample_cells(index))
    return not (
        _NON_ITEM_PATTERN.fullmatch(column_aliases.normalize_name(name))
        or column_aliases.get_role_ranks(name).get("user", 3) < 3
    )


def _find_entry_values(cells: DictionaryColumn, sheet: SourceTable, options: ReadOptions) -> Array:
    numbers = parse_ratings(cells.values, options.missing_rating)
    is_present, is_zero = ~np.isnan(numbers), numbers == 0
    if options.implicit:
        return is_present & ~is_zero
    is_ambiguous = is_present.all() and numbers.min(initial=0) == 0 and not options.scale
    if is_ambiguous and 3 * cells.counts[is_zero].sum() > len(cells.codes):
        raise DataError(
            f"{sheet.source} has no empty cells and many zeros, which may mean not rated. If so, "
            "use `missing_rating=0` or `implicit=True`. If 0 is a rating, set `scale`."
        )
    return is_present
