"""The columns of a source, before roles are assigned to them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import PADDING, get_id_type
from reflectrec.io.layout import SAMPLE_ROW_COUNT, Layout


@dataclass
class LoadedColumns:
    """The requested columns of a table by index, and its malformed rows."""

    columns: dict[int, pl.Series]
    malformed_rows: dict[int, str] = field(default_factory=dict)  # by row index


@dataclass
class SourceTable:
    """A table whose columns are read on request, by index."""

    source: str
    format_name: str
    column_names: list[str]  # an empty string for a column without a name
    read_column: Callable[[int], pl.Series]
    line_numbers: pl.Series | None = None  # of each row in the source; by default, index + 1
    location_unit: str = "row"  # what a line number counts, in messages
    is_text: bool = False  # whether numbers are untyped, and may have several spellings
    has_non_data_rows: bool = False  # whether it may contain totals, comments and repeated headers
    is_escaped: bool = False  # whether `formulas.escape_formulas` may have been applied
    library: str | None = None  # for Python values, the frame library of the results
    # The ID type of a column whose Polars series does not show it, or None for any other column.
    get_source_id_type: Callable[[int], str | None] = lambda _: None
    malformed_rows: dict[int, str] = field(default_factory=dict)  # if found before loading
    row_texts: pl.Series | None = None  # the source text of each row, if its cells omit some
    notes: list[str] = field(default_factory=list)
    encoding: str | None = None  # the codec name; None for ASCII, UTF-8 and binary formats
    sheet: str | None = None  # the name of the workbook's sheet that was read
    is_matrix: bool = False  # whether it lists the entries of a sparse matrix

    def is_nested(self, index: int) -> bool:
        """Return whether column `index` holds lists, records or arbitrary Python objects."""
        dtype = self.read_column(index).dtype
        return dtype.is_nested() or dtype == pl.Object

    def sample_cells(self, index: int) -> list[str]:
        """Return the first cells of column `index` as text, with "" for a missing value."""
        cells = self.read_column(index).head(SAMPLE_ROW_COUNT).to_list()
        return ["" if cell is None or cell != cell else str(cell).strip(PADDING) for cell in cells]

    def load_columns(self, column_indices: list[int]) -> LoadedColumns:
        return LoadedColumns(
            {index: self.read_column(index) for index in column_indices}, self.malformed_rows
        )

    def load_role_columns(self, role_indices: dict[str, int]) -> LoadedColumns:
        """Load the columns of `role_indices`. A format may parse one faster by knowing its role."""
        return self.load_columns(list(role_indices.values()))

    def load_id_and_text_columns(self, id_index: int, text_index: int) -> LoadedColumns:
        """Load an ID column and a free-text column, which may contain unquoted separators."""
        return self.load_columns([id_index, text_index])

    def read_lines(self, max_count: int | None = None) -> pl.DataFrame | None:
        """For delimited text, return each line unsplit: `line`, `cell`, and `is_body`."""
        return None

    def format_rows(self, rows: Array) -> pl.Series:
        """Return the source text of `rows`."""
        if self.row_texts is not None:
            return self.row_texts.gather(rows)
        cells = [
            self.read_column(index).gather(rows).alias(str(index))
            for index in range(len(self.column_names))
        ]
        printable_cells = pl.DataFrame([cell for cell in cells if _is_printable(cell.dtype)])
        if not printable_cells.width:
            return pl.Series([""] * len(rows))
        joined = pl.concat_str(pl.all().cast(pl.String).fill_null(""), separator=",")
        return printable_cells.select(joined).to_series()

    def format_location(self, row: int) -> str:
        number = row + 1 if self.line_numbers is None else self.line_numbers[int(row)]
        return f"{self.location_unit} {number}"

    def get_file_ends(self, row_count: int) -> Array:
        """Return the row index after each file of this table, which has `row_count` rows."""
        return np.array([row_count])

    def get_id_type(self, index: int) -> str:
        """Return the name of the caller's type for the IDs in column `index`."""
        return self.get_source_id_type(index) or get_id_type(self.read_column(index))

    def get_column_label(self, index: int) -> str:
        return self.column_names[index] or f"column {index + 1}"


def get_column_names(layout: Layout) -> list[str]:
    return layout.header or [""] * layout.column_count


def describe_preamble(rows: list[list[str]], layout: Layout) -> list[str]:
    """Return a note that quotes the text skipped above the table, if there is any."""
    texts = [" ".join(filter(None, row)) for row in rows[: layout.preamble_row_count] if any(row)]
    suffix = f" and {len(texts) - 1} more" if len(texts) > 1 else ""
    return [f"Skipped above the table: {format_value(texts[0])}{suffix}."] if texts else []


def format_value(value: object) -> str:
    """Quote `value` for a message: truncated, with control characters escaped."""
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _is_printable(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Object, pl.Binary, pl.Duration)
