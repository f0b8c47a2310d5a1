"""Detects a long table with a row for every user and item, as unpivoting a sheet gives."""

import numpy as np

from reflectrec.io.column_aliases import get_role_ranks
from reflectrec.io.column_mapping import ColumnMapping
from reflectrec.io.dictionary_column import DictionaryColumn
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import parse_ratings
from reflectrec.io.row_validation import RowValidator


def drop_blank_grid_cells(
    validator: RowValidator, columns: ColumnMapping, options: ReadOptions
) -> None:
    """Drop the rows without a rating or weight if the table is a full users × items grid."""
    if "event" in columns.indices or not _is_full_grid(validator):
        return
    if (cells := _find_value_column(validator, columns)) is None:
        return
    is_blank = np.isnan(parse_ratings(cells.values, options.missing_rating))
    if not is_blank.all():
        validator.drop_rows(cells.find_rows(is_blank), "blank cells of a full grid")


def _is_full_grid(validator: RowValidator) -> bool:
    users, items = validator.encoded_columns.get("user"), validator.encoded_columns["item"]
    if users is None or min(len(users.values), len(items.values)) < 2:
        return False
    absent_count = len(users.values) * len(items.values) - len(validator)
    if not 0 <= absent_count <= validator.dropped_counts["bad rows"]:
        return False
    pair_keys = users.codes.astype(np.int64) * len(items.values) + items.codes
    return bool(np.bincount(pair_keys).max() == 1)


def _find_value_column(validator: RowValidator, columns: ColumnMapping) -> DictionaryColumn | None:
    """Return the ratings, even if `implicit` left them without a role, or else the weights."""
    table, encoded_columns = columns.table, validator.encoded_columns
    if "rating" in encoded_columns:
        return encoded_columns["rating"]
    indices = columns.list_unassigned_indices()
    if columns.is_named:
        indices = [i for i in indices if "rating" in get_role_ranks(table.column_names[i])]
    if len(indices) == 1 and not table.is_nested(indices[0]):
        column = DictionaryColumn.from_series(table.read_column(indices[0]))
        return column.select_rows(validator.source_indices)
    return encoded_columns.get("weight")
