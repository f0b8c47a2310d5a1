"""Row validation: which rows of a table are dropped, and which raise an error."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import PADDING
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.errors import DataError
from reflectrec.io.dictionary_column import encode_columns
from reflectrec.io.layout import (
    IGNORED_LINE_PATTERN,
    UNSUPPORTED_LINE_DESCRIPTION,
    UNSUPPORTED_LINE_PATTERN,
)
from reflectrec.io.ratings import SPREADSHEET_ERROR_PATTERN
from reflectrec.io.source_table import LoadedColumns, SourceTable, format_value

_MAX_LISTED_ROWS = 10  # in a summary
_MAX_FOOTER_ROWS = 10
_TIME_SAMPLE_SIZE = 100_000
_TOTAL_PATTERN = (
    r'(?i)^[\s",;|]*(?:(?:grand )?totals?|sum|summe|gesamt|average|mean):?"?(?:[\s,;|:]|$)'
)
# The first ID of a row that may be a rule, a comment or an unsupported line.
_NON_DATA_PREFIX_PATTERN = r"^(?:[-=+:_]{3,}$|```|(?:#|//|%)(?:\s|$)|%%|\(\d+)"


class _RowError(NamedTuple):
    rows: Array
    describe_row: Callable[[int], str]
    hint: str

    def select_rows(self, keep_mask: Array) -> _RowError:
        """Return this error with its rows renumbered among those in `keep_mask`."""
        old_indices, rows = np.flatnonzero(keep_mask), self.rows[keep_mask[self.rows]]
        new_rows = np.searchsorted(old_indices, rows)
        return _RowError(new_rows, lambda row: self.describe_row(old_indices[row]), self.hint)


class RowValidator:
    """The columns of a table by role, without the rows that were dropped so far.

    Checks mark invalid rows. `raise_or_drop_invalid_rows` then raises for the first of them, or
    drops and reports all of them.
    """

    def __init__(
        self,
        table: SourceTable,
        loaded_columns: LoadedColumns,
        role_indices: dict[str, int],
        skip_bad_rows: bool | None = None,
        is_list: bool = False,
        vocabularies: Mapping[str, Vocabulary] | None = None,
        optional_roles: Collection[str] = (),
    ) -> None:
        """`skip_bad_rows` is None where that option does not apply. A list has no total row.

        A row that starts with an ID in `vocabularies` is always data. The caller handles the rows
        that lack the ID of one of `optional_roles`.
        """
        self._vocabularies = vocabularies or {}
        self.table, self._role_indices = table, role_indices
        self._skip_bad_rows, self._is_list = skip_bad_rows, is_list
        self.dropped_counts: Counter[str] = Counter()
        self.notes = list(table.notes)
        self.times: pl.Series | None = None  # unless they have few values, and are encoded
        self._source_indices: Array | None = None  # each row's index in `table`
        self._errors: list[_RowError] = []
        self._bad_row_messages: list[tuple[int, str]] = []
        columns = {}
        for role, index in role_indices.items():
            column = loaded_columns.columns[index]
            if column.dtype.is_nested() or column.dtype == pl.Object:
                raise DataError(
                    f"{table.source} has values of type {column.dtype} in "
                    f"{format_value(table.get_column_label(index))}. Expected one {role} in each "
                    "row."
                )
            if role == "weight" and column.dtype.is_decimal():  # as text, 1.500 is ambiguous
                column = column.cast(pl.Float64)
            if role == "time" and "clock" not in role_indices and _has_distinct_times(column):
                self.times = column
            else:
                columns[role] = column
        self.encoded_columns = dict(
            zip(columns, encode_columns(list(columns.values())), strict=True)
        )
        self._validate_row_shapes(loaded_columns.malformed_rows, optional_roles)

    def __len__(self) -> int:
        return len(next(iter(self.encoded_columns.values())).codes)

    @property
    def bad_rows(self) -> list[str]:
        return [message for _, message in sorted(self._bad_row_messages)[:_MAX_LISTED_ROWS]]

    @property
    def source_indices(self) -> Array:
        """The index of each row in `table`."""
        return np.arange(len(self)) if self._source_indices is None else self._source_indices

    def merge_report(self, other: RowValidator) -> None:
        """Add the dropped rows of `other`, which validated the table that this one came from."""
        self.dropped_counts += other.dropped_counts
        self._bad_row_messages += other._bad_row_messages

    def mark_invalid_rows(
        self, rows: Array, describe_row: Callable[[int], str], hint: str = "Correct it"
    ) -> None:
        if len(rows):
            self._errors.append(_RowError(rows, describe_row, hint))

    def mark_invalid_values(
        self, role: str, value_mask: pl.Series | Array, description: str, hint: str = "Correct it"
    ) -> None:
        """Mark the rows whose value is in `value_mask`. `description` has a `{}` for the value."""
        column = self.encoded_columns[role]
        self.mark_invalid_rows(
            column.find_rows(value_mask),
            lambda row: description.format(format_value(column.get_value(row))),
            hint,
        )

    def mark_missing_ids(self, role: str, rows: Array) -> None:
        self._mark_rows_with_text(rows, f"has no {role}".format)

    def raise_or_drop_invalid_rows(self) -> None:
        errors, self._errors = self._errors, []
        if not errors:
            return
        rows = np.unique(np.concatenate([error.rows for error in errors]))
        if not self._skip_bad_rows:
            first_error = min(errors, key=lambda error: error.rows[0])
            can_skip = self._skip_bad_rows is not None
            skip_hint = ", or skip such rows with `skip_bad_rows=True`" * can_skip
            message = (
                f"{self.table.source}, {self.format_location(rows[0])}: "
                f"{first_error.describe_row(rows[0])}. {first_error.hint}{skip_hint}."
            )
            if other_count := len(rows) - 1:
                message += (
                    f" {other_count:,} more {'rows are' if other_count > 1 else 'row is'} invalid."
                )
            raise DataError(message)
        for row in rows[:_MAX_LISTED_ROWS]:
            describe_row = next(e.describe_row for e in errors if row in e.rows[:_MAX_LISTED_ROWS])
            message = f"{self.format_location(row)}: {describe_row(row)}"
            self._bad_row_messages.append((self._get_source_index(row), message))
        self.drop_rows(rows, "bad rows")

    def drop_valid_rows(self, rows: Array, reason: str) -> None:
        """Drop those of `rows` that are not marked as invalid."""
        for error in self._errors:
            rows = rows[~np.isin(rows, error.rows)]
        self.drop_rows(rows, reason)

    def drop_rows(self, rows: Array, reason: str | None) -> None:
        if not len(rows):
            return
        if reason:
            self.dropped_counts[reason] += len(rows)
        keep_mask = np.ones(len(self), dtype=bool)
        keep_mask[rows] = False
        self._source_indices = self.source_indices[keep_mask]
        if self._errors:
            remaining_errors = (error.select_rows(keep_mask) for error in self._errors)
            self._errors = [error for error in remaining_errors if len(error.rows)]
        self.encoded_columns = {
            role: column.select_rows(keep_mask) for role, column in self.encoded_columns.items()
        }
        self.times = None if self.times is None else self.times.filter(keep_mask)

    def format_location(self, row: int) -> str:
        return self.table.format_location(self._get_source_index(row))

    def _get_source_index(self, row: int) -> int:
        return int(row if self._source_indices is None else self._source_indices[row])

    def _validate_row_shapes(
        self, malformed_rows: dict[int, str], optional_roles: Collection[str]
    ) -> None:
        """Drop the rows that are not data, and mark those that are malformed or lack an ID."""
        id_roles: list[str] = [role for role in ("user", "item") if role in self.encoded_columns]
        id_columns = {role: self.encoded_columns[role] for role in id_roles}
        empty_id_rows = {
            role: column.find_rows(column.find_empty_values())
            for role, column in id_columns.items()
        }
        malformed_indices = np.array(sorted(malformed_rows), np.int64)
        suspect_rows = [malformed_indices]
        for role, rows in empty_id_rows.items():
            if role in optional_roles:  # only a blank row or a closing total is not data
                is_suspect = np.ones(len(rows), dtype=bool)
                for other_role in empty_id_rows.keys() - {role}:
                    is_suspect &= np.isin(rows, empty_id_rows[other_role])
                is_suspect[-_MAX_FOOTER_ROWS:] = True
                rows = rows[is_suspect]
            suspect_rows.append(rows)

        candidates = self._find_non_data_candidates(
            id_roles, np.unique(np.concatenate(suspect_rows))
        )
        texts = self._format_candidates(candidates)
        if self.table.has_non_data_rows:
            unsupported_rows = candidates[texts.str.contains(UNSUPPORTED_LINE_PATTERN).to_numpy()]
            self._mark_rows_with_text(unsupported_rows, lambda _: UNSUPPORTED_LINE_DESCRIPTION)
        self._mark_rows_with_text(malformed_indices, malformed_rows.__getitem__)
        for role, rows in empty_id_rows.items():
            if role not in optional_roles:
                self.mark_missing_ids(role, rows)
        for role in id_roles if self.table.is_text else []:
            description = f"the {role} {{}} is a spreadsheet error value"
            self.mark_invalid_values(role, find_error_values(id_columns[role].values), description)
        non_data_rows = self._classify_non_data_rows(candidates, texts)
        self.dropped_counts.update(
            {reason: len(rows) for reason, rows in non_data_rows.items() if len(rows)}
        )
        self.drop_rows(np.concatenate(list(non_data_rows.values())), None)

    def _mark_rows_with_text(self, rows: Array, describe_row: Callable[[int], str]) -> None:
        """Mark `rows` with a description that quotes the source text of the row."""
        indices = self._source_indices

        def describe_with_text(row: int) -> str:
            text = self.table.format_rows(np.array([row if indices is None else indices[row]]))[0]
            return f"{format_value(text)} {describe_row(row)}"

        self.mark_invalid_rows(rows, describe_with_text)

    def _find_non_data_candidates(self, id_roles: list[str], invalid_rows: Array) -> Array:
        """Return `invalid_rows`, and the rows whose first ID suggests that they are not data."""
        if not self.table.has_non_data_rows or not len(self):
            return invalid_rows
        role = min(id_roles, key=self._role_indices.__getitem__)
        column = self.encoded_columns[role]
        if column.values.dtype != pl.String:
            return invalid_rows
        rows = column.find_rows(column.ids.str.contains(_NON_DATA_PREFIX_PATTERN))
        total_rows = column.find_rows(column.values.str.contains(_TOTAL_PATTERN + r"\s*$"))
        file_indices = np.searchsorted(self.table.get_file_ends(len(self)), total_rows, "right")
        if np.diff(file_indices).all():  # a `Total` that is repeated in a file is an ID
            rows = np.concatenate([rows, total_rows])
        if len(rows) and (vocabulary := self._vocabularies.get(role)) is not None:
            rows = rows[~vocabulary.contains(column.ids[column.codes[rows]])]
        return np.union1d(invalid_rows, rows)

    def _format_candidates(self, rows: Array) -> pl.Series:
        if not len(rows):  # formatting may read the whole source again
            return pl.Series(dtype=pl.String)
        return self.table.format_rows(rows).str.strip_chars(PADDING)

    def _classify_non_data_rows(self, candidates: Array, texts: pl.Series) -> dict[str, Array]:
        """Return the rows to drop by reason. `texts` has the source text of `candidates`."""
        is_blank = texts.str.contains(r'^[\s,;|:"]*$').to_numpy()
        if not self.table.has_non_data_rows or not len(self):
            return {"blank rows": candidates[is_blank]}
        is_ignored = texts.str.contains(IGNORED_LINE_PATTERN).to_numpy() & ~is_blank
        # Only blank rows, comments and rules may follow a total in its file.
        file_ends = self.table.get_file_ends(len(self))
        ends = file_ends[np.searchsorted(file_ends, candidates, "right")]
        skipped_counts = np.concatenate([[0], np.cumsum(is_blank | is_ignored)])
        later_counts = skipped_counts[np.searchsorted(candidates, ends)] - skipped_counts[:-1]
        is_last = ends - 1 - candidates == later_counts
        is_total = texts.str.contains(_TOTAL_PATTERN).to_numpy() & is_last & (not self._is_list)
        return {
            "blank rows": candidates[is_blank],
            "comments and rules": candidates[is_ignored],
            "totals": candidates[is_total],
            "repeated headers": self._find_repeated_headers(),
        }

    def _find_repeated_headers(self) -> Array:
        """Return the rows that equal the header, as in concatenated files."""
        rows = None
        for role, column in self.encoded_columns.items():
            name = self.table.column_names[self._role_indices[role]]
            if column.values.dtype != pl.String:
                return np.zeros(0, dtype=np.int64)
            matching_rows = column.find_rows(column.ids == name)
            rows = matching_rows if rows is None else np.intersect1d(rows, matching_rows)
            if not name or not len(rows):
                break
        return rows if name and rows is not None else np.zeros(0, dtype=np.int64)


def _has_distinct_times(column: pl.Series) -> bool:
    """Return whether `column` is typed, or is text that repeats too rarely to be worth encoding."""
    if column.dtype == pl.String:
        return 10 * column.head(_TIME_SAMPLE_SIZE).n_unique() > min(len(column), _TIME_SAMPLE_SIZE)
    return column.dtype.is_numeric() or column.dtype.is_temporal()


def find_error_values(values: pl.Series) -> pl.Series:
    """Return a mask of the `values` that are spreadsheet error values, such as `#REF!`."""
    if values.dtype != pl.String:
        return pl.repeat(False, len(values), eager=True)
    return values.str.contains(rf"^\s*{SPREADSHEET_ERROR_PATTERN}\s*$").fill_null(False)
