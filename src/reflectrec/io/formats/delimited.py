"""Reads delimited text."""

import re
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import PADDING
from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.column_aliases import count_roles
from reflectrec.io.dictionary_column import create_categorical_type
from reflectrec.io.formats import tokens
from reflectrec.io.formats.dialect import NO_SEPARATOR, SEPARATOR_NAMES, Dialect, find_dialect
from reflectrec.io.formats.netflix import is_netflix_text, read_netflix_table
from reflectrec.io.layout import DetectionOptions
from reflectrec.io.source_table import (
    LoadedColumns,
    SourceTable,
    describe_preamble,
    format_value,
    get_column_names,
)
from reflectrec.io.sources import Bytes, get_polars_source
from reflectrec.io.timestamps import ColumnParser, build_iso_parser

_MAX_STRING_BYTES = 2**32 - 2  # in Polars
_ID_ROLES = "user", "item", "basket"
_MAX_SHORT_ID_LENGTH = 16
_MAX_RESPLIT_ROWS = 1000  # above it, counting separators is faster than splitting the rows again


def read_text_table(text: Bytes, source: str, detection_options: DetectionOptions) -> SourceTable:
    """Open the UTF-8 `text` as a table. `source` names it in messages."""
    limits.check_line_lengths(text, source)
    if is_netflix_text(text):
        return read_netflix_table(text, source)
    dialect = find_dialect(text, detection_options)
    layout = dialect.layout
    for line in [] if layout.header else dialect.head["text"][: layout.preamble_row_count]:
        if count_roles(re.split(r"[,;|\t]|::", line)) > 1:
            raise DataError(
                f"{source} has the header {format_value(line.strip())}, but its rows have another "
                "separator. Use the same one throughout."
            )
    return DelimitedTable(text, source, dialect, detection_options.wide)


class DelimitedTable(SourceTable):
    """Delimited text, which is split into cells only when columns are requested."""

    def __init__(self, text: Bytes, source: str, dialect: Dialect, is_wide: bool) -> None:
        self._is_wide, self._is_split = is_wide, False
        self._text = text
        self._separator, head, layout = dialect
        self._sample_rows, self._data_start_index = layout.sample_rows, layout.data_start_index
        skipped_records = head["text"][: layout.data_start_index]
        self._skipped_line_count = int(skipped_records.str.count_matches("\n").sum())
        column_names = get_column_names(layout)
        if _has_row_names(dialect):
            column_names = ["", *column_names]
        separator_name = SEPARATOR_NAMES.get(self._separator, repr(self._separator))
        description = (
            "one column" if self._separator == NO_SEPARATOR else f"separated by {separator_name}"
        )
        super().__init__(
            source,
            f"text, {description}, {'with a' if layout.header else 'no'} header",
            column_names,
            lambda index: self.load_columns([index]).columns[index],
            location_unit="line",
            is_text=True,
            has_non_data_rows=True,
            is_escaped=True,
            notes=describe_preamble(tokens.strip_cells(head[: layout.preamble_row_count]), layout),
        )

    def is_nested(self, index: int) -> bool:
        return False

    def sample_cells(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self._sample_rows]

    def load_columns(self, column_indices: list[int]) -> LoadedColumns:
        return self._load_parsed_columns(column_indices, [{}])

    def load_role_columns(self, role_indices: dict[str, int]) -> LoadedColumns:
        """Parse integer IDs and times during the scan, which is faster than storing their text."""
        id_parsers: dict[int, ColumnParser] = {
            index: partial(_parse_integer_ids, max_length=max(map(len, self.sample_cells(index))))
            for role, index in role_indices.items()
            if role in _ID_ROLES and self._is_integer_column(index)
        }
        time_parsers: dict[int, ColumnParser] = {}
        if (index := role_indices.get("time")) is not None and "clock" not in role_indices:
            if self._is_integer_column(index):
                time_parsers[index] = _keep_integers
            elif (parser := build_iso_parser(self.sample_cells(index), strict=True)) is not None:
                time_parsers[index] = parser
        # Times have too many distinct values to encode.
        time_texts: dict[int, ColumnParser] = dict.fromkeys(time_parsers, lambda texts: texts)
        # Short texts take little memory, and `DictionaryColumn` encodes them faster than the scan.
        id_texts: dict[int, ColumnParser] = {
            index: lambda texts: texts
            for role, index in role_indices.items()
            if role in _ID_ROLES
            and max(map(len, self.sample_cells(index)), default=0) <= _MAX_SHORT_ID_LENGTH
        }
        # A column may have other values after the sample.
        attempts = [id_parsers | time_parsers]
        attempts += [id_parsers | time_texts] * bool(time_parsers) + [time_texts] * bool(id_parsers)
        return self._load_parsed_columns(
            list(role_indices.values()), [id_texts | each for each in attempts]
        )

    def _load_parsed_columns(
        self, column_indices: list[int], attempts: list[dict[int, ColumnParser]]
    ) -> LoadedColumns:
        """Load with the first of `attempts`, parsers by column index, that accepts every cell."""
        for parsers in attempts if self._is_regular else []:
            with suppress(pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
                return self._scan_with_polars(column_indices, parsers)
        return self._select_from_records(column_indices)

    def load_id_and_text_columns(self, id_index: int, text_index: int) -> LoadedColumns:
        is_last_column = text_index == len(self.column_names) - 1
        loaded = self._select_from_records([id_index, text_index], allow_extra_cells=is_last_column)
        if is_last_column:
            cells, separator = self._records["cells"].list.slice(text_index), self._separator
            joined = cells.list.join(separator[0]).str.strip_chars_end(separator)
            loaded.columns[text_index] = joined.zip_with(
                cells.list.len() > 1, loaded.columns[text_index]
            )
        return loaded

    def read_lines(self, max_count: int | None = None) -> pl.DataFrame:
        source = get_polars_source(self._text)
        lines = pl.read_lines(source, n_rows=max_count, glob=False).to_series()
        records = tokens.split_records(lines.str.join("\n")[0], NO_SEPARATOR)
        cell = pl.col("cells").list.first().str.strip_chars(PADDING)
        return records.select("line", cell=cell, is_body=pl.col("line") > self._skipped_line_count)

    def format_rows(self, rows: Array) -> pl.Series:
        return self._source_records["text"].gather(rows).str.strip_chars("\r\n")

    def format_location(self, row: int) -> str:
        if not self._is_split and not self._has_quotes:  # then each line is a row
            return f"line {self._skipped_line_count + row + 1}"
        return f"line {self._source_records['line'][int(row)]}"

    def _scan_with_polars(
        self, column_indices: list[int], parsers: dict[int, ColumnParser]
    ) -> LoadedColumns:
        """The fast path: parse with Polars, which stores each distinct text only once.

        It reads `::` as two colons around an empty cell.
        """
        stride = 2 if self._separator == "::" else 1
        column_count = len(self.column_names)
        extra_columns = [pl.nth(stride * index) for index in (column_count, column_count + 1)]
        field_dtypes = [pl.String, *[pl.Boolean] * (stride - 1)] * (column_count + 2)
        for index in (index for index in parsers if parsers[index] is _keep_integers):
            field_dtypes[stride * index] = pl.Int64
        schema: dict[str, Any] = {str(index): dtype for index, dtype in enumerate(field_dtypes)}
        cells = pl.scan_csv(
            get_polars_source(self._text),
            glob=False,
            has_header=False,
            separator=self._separator[0],
            skip_lines=self._skipped_line_count,
            schema=schema,
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
        # Polars reads an absent cell as an empty one, so such rows are split again.
        is_irregular = pl.any_horizontal(
            pl.nth(stride * max(column_indices)).is_null(),
            *(column.is_not_null() for column in extra_columns),
        )
        columns = [
            parsers.get(index, _encode_texts)(pl.nth(stride * index)).alias(str(index))
            for index in column_indices
        ]
        frame = cells.select(*columns, is_irregular=is_irregular).collect(engine="streaming")
        rows = frame["is_irregular"].arg_true().to_numpy()
        if len(rows) > _MAX_RESPLIT_ROWS:  # as when the last column is mostly empty
            rows = rows[~self._find_complete_rows()[rows]]
        malformed_rows = {}
        if len(rows):
            text = self.format_rows(rows).str.join("\n")[0] + "\n"
            records = tokens.split_records(text, self._separator)
            malformed_rows = self._find_malformed_rows(records, rows, max(column_indices))
        return LoadedColumns({index: frame[str(index)] for index in column_indices}, malformed_rows)

    def _find_complete_rows(self) -> Array:
        """Return which rows of regular text have exactly one cell for each column."""
        text = pl.col("text")
        if self._has_quotes:
            records, text = self._regular_records.lazy(), text.str.replace_all('"[^"]*"', "")
        else:
            lines = pl.scan_lines(get_polars_source(self._text), name="text", glob=False)
            records = lines.slice(self._skipped_line_count)
        separator = "::" if self._separator == "::" else self._separator[0]
        is_complete = text.str.count_matches(separator, literal=True) == len(self.column_names) - 1
        return records.select(is_complete).collect(engine="streaming").to_series().to_numpy()

    def _select_from_records(
        self, column_indices: list[int], allow_extra_cells: bool = False
    ) -> LoadedColumns:
        records = self._records
        self._is_split = True
        columns = {
            index: records["cells"].list.get(index, null_on_oob=True) for index in column_indices
        }
        rows = np.arange(len(records))
        return LoadedColumns(
            columns,
            self._find_malformed_rows(records, rows, max(column_indices), allow_extra_cells),
        )

    def _find_malformed_rows(
        self, records: pl.DataFrame, rows: Array, last_index: int, allow_extra_cells: bool = False
    ) -> dict[int, str]:
        """Describe the rows that have a value after the last column or end before `last_index`."""
        column_count, row_length = len(self.column_names), pl.col("cells").list.len()
        has_extra_value = (
            pl.col("cells").list.slice(column_count).list.join("").str.strip_chars(PADDING) != ""
        )
        max_invalid_count = last_index
        if self._is_wide:
            max_invalid_count = 0
        elif self._separator in (tokens.WHITESPACE_SEPARATOR, " "):
            # Space-separated text cannot represent an empty last cell.
            max_invalid_count = min(last_index, max(column_count - 2, 1))
        # Text with other separators rarely quotes its cells.
        has_unclosed_quote = pl.col("unclosed") & (self._separator in (",", ";"))
        invalid_records = (
            records.with_columns(row=pl.Series(rows, dtype=pl.Int64))
            .filter(pl.col("text").str.contains(r"[^\s]"))
            .filter(
                has_unclosed_quote
                | (row_length <= max_invalid_count)
                | (has_extra_value & (not allow_extra_cells))
            )
            .select("row", row_length, has_unclosed_quote)
        )
        descriptions = {}
        for row, cell_count, is_unclosed in invalid_records.iter_rows():
            noun = "column" if cell_count == 1 else "columns"
            description = f"has {cell_count} {noun} where the table has {column_count}"
            descriptions[row] = "has a quote that is never closed" if is_unclosed else description
        return descriptions

    def _is_integer_column(self, index: int) -> bool:
        cells = list(filter(None, self.sample_cells(index)))
        return bool(cells) and all(re.fullmatch(r"0|[1-9][0-9]{0,18}", cell) for cell in cells)

    @cached_property
    def _has_quotes(self) -> bool:
        return _contains_any(self._text, b'"')

    @cached_property
    def _is_regular(self) -> bool:
        """Whether Polars would split the text as `tokens.split_records` does."""
        separator, text = self._separator, self._text
        if not separator.isascii() or not self._sample_rows:
            return False
        if separator == tokens.WHITESPACE_SEPARATOR and (
            text[:1] == b" " or _contains_any(text, b"\t", b"  ", b"\n ")
        ):
            return False
        if separator == "::" and _has_unpaired_colon(text):
            return False
        if not self._has_quotes:
            return True
        pattern = tokens.build_regular_line_pattern(separator[0])
        return bool(self._regular_records["text"].str.contains(pattern).all())

    @property
    def _source_records(self) -> pl.DataFrame:
        return self._records if self._is_split else self._regular_records

    @cached_property
    def _regular_records(self) -> pl.DataFrame:
        """The `line` and `text` of each row. A line with an odd number of quotes continues."""
        lines = pl.read_lines(get_polars_source(self._text), name="text", glob=False)
        lines = lines.with_row_index("line", 1)[self._skipped_line_count :]
        if not self._has_quotes:
            return lines
        quote_parity = pl.col("text").str.count_matches('"', literal=True) % 2
        is_outside_quotes = quote_parity.cum_sum().shift(fill_value=0) % 2 == 0
        is_record_start = lines.select(is_outside_quotes).to_series()
        if is_record_start.all():
            return lines
        record_numbers = is_record_start.cum_sum().set_sorted().alias("row")
        records = lines.group_by(record_numbers, maintain_order=True)
        return records.agg(pl.first("line"), pl.col("text").str.join("\n"))

    @cached_property
    def _records(self) -> pl.DataFrame:
        if len(self._text) > _MAX_STRING_BYTES:
            raise DataError(
                f"{self.source} has irregular quotes or padding, and for such text the limit is "
                "4 GiB. Save it as plain CSV or as Parquet."
            )
        records = tokens.split_records(self._text[:].decode(), self._separator)
        return records[self._data_start_index :]


def _encode_texts(texts: pl.Expr) -> pl.Expr:
    return texts.cast(create_categorical_type())


def _keep_integers(integers: pl.Expr) -> pl.Expr:
    """The parser of a column that the scan reads as integers, which is faster than a cast."""
    return integers


def _parse_integer_ids(texts: pl.Expr, max_length: int) -> pl.Expr:
    """Parse integers, and fail on one that would lose a character, such as 007 or +7.

    `max_length` is the number of digits of the longest in the sample.
    """
    dtype = pl.Int32 if max_length < 9 else pl.Int64
    is_canonical = (texts >= "1") | (texts == "0")
    # The strict cast to an unsigned type fails for -1.
    return texts.cast(dtype) + (is_canonical.cast(pl.Int8) - 1).cast(pl.UInt8)


def _contains_any(text: Bytes, *parts: bytes) -> bool:
    return any(text.find(part, 0) >= 0 for part in parts)


def _has_unpaired_colon(text: Bytes) -> bool:
    """Return whether any colon is not part of a `::`. Scans cache-sized blocks of lines."""
    start = 0
    while start < len(text):
        stop = text.find(b"\n", start + 2**17) + 1 or len(text)
        colons = np.frombuffer(text, np.uint8, stop - start, start) == ord(":")
        is_plain = not (
            colons[0] or colons[-1] or (colons[1:-1] & (colons[:-2] == colons[2:])).any()
        )
        if not is_plain and b":" in text[start:stop].replace(b"::", b""):
            return True
        start = stop
    return False


def _has_row_names(dialect: Dialect) -> bool:
    """Detect R's `write.table`, which starts each row with a name that has no header cell."""
    separator, head, layout = dialect
    if not layout.header or not layout.sample_rows:
        return False
    is_longer = all(len(row) == layout.column_count + 1 and row[-1] for row in layout.sample_rows)
    is_distinct = len({row[0] for row in layout.sample_rows}) == len(layout.sample_rows)
    # In comma-separated text, an extra cell more likely comes from a decimal comma.
    is_quoted = head["text"][layout.preamble_row_count].startswith('"')
    return is_longer and is_distinct and (separator != "," or is_quoted)
