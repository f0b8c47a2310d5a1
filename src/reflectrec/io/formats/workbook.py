"""Reads workbooks: xlsx, xls and ods."""

import io
import re
import zipfile
from collections import defaultdict
from typing import Any, NamedTuple

import polars as pl

from reflectrec.data.ids import PADDING
from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.formats.decoder_errors import convert_decoder_errors
from reflectrec.io.layout import SAMPLE_ROW_COUNT, DetectionOptions, Layout, find_layout, is_number
from reflectrec.io.source_table import SourceTable, describe_preamble, get_column_names

# calamine's names for error values. It rejects a whole sheet that has any other error value.
_ERROR_VALUES = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
    "GettingData": "#GETTING_DATA",
}
_WORKSHEET_PATTERN = r"xl/worksheets/[^/]+\.xml"


class _Sheet(NamedTuple):
    name: str
    cells: pl.DataFrame
    head: list[list[str]]
    layout: Layout

    @property
    def score(self) -> tuple[int, bool, bool]:
        body = self.layout.sample_rows
        has_numbers = any(is_number(cell) for row in body for cell in row)
        return (
            min(self.layout.recognized_name_count, 2) * bool(body),
            self.layout.column_count > 1,
            has_numbers,
        )


def read_workbook_table(
    data: bytes, source: str, detection_options: DetectionOptions
) -> SourceTable:
    """Read the requested sheet, or else the only sheet with the highest `score`."""
    sheets = [
        _build_sheet(name, cells, detection_options)
        for name, cells in _read_sheets(data, source, detection_options)
    ]
    sheets = [sheet for sheet in sheets if sheet.layout.column_count]
    if not sheets:
        raise DataError(f"{source} is empty: it has no sheet with rows.")
    best_score = max(sheet.score for sheet in sheets)
    sheet, *tied_sheets = (sheet for sheet in sheets if sheet.score == best_score)
    if tied_sheets:
        names = ", ".join(repr(each.name) for each in (sheet, *tied_sheets))
        raise DataError(f"{source} has tables on the sheets {names}. Select one with `sheet`.")
    layout = sheet.layout
    body = sheet.cells[layout.data_start_index :]
    return SourceTable(
        source,
        f"workbook, sheet {sheet.name!r}, {'with a' if layout.header else 'no'} header",
        get_column_names(layout),
        body.to_series,
        pl.int_range(layout.data_start_index + 1, len(sheet.cells) + 1, eager=True),
        is_text=True,
        has_non_data_rows=True,
        notes=describe_preamble(sheet.head, layout),
        sheet=sheet.name,
    )


def _build_sheet(name: str, cells: pl.DataFrame, detection_options: DetectionOptions) -> _Sheet:
    head = [
        [(cell or "").strip(PADDING) for cell in row] for row in cells[:SAMPLE_ROW_COUNT].rows()
    ]
    return _Sheet(name, cells, head, find_layout(head, detection_options))


def _read_sheets(
    data: bytes, source: str, detection_options: DetectionOptions
) -> list[tuple[str, pl.DataFrame]]:
    import fastexcel

    with convert_decoder_errors(source, "a workbook"):
        _check_sheet_extent(data, source)
        workbook = fastexcel.read_excel(_convert_unsupported_errors(data))
        requested = (
            detection_options.default_sheet
            if detection_options.sheet is None
            else detection_options.sheet
        )
        names = [name for name in workbook.sheet_names if name.lower() == (requested or "").lower()]
        if not names and detection_options.sheet is not None:
            raise DataError(
                f"{source} has no sheet {detection_options.sheet!r}, only {workbook.sheet_names}."
            )
        sheets = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in names or workbook.sheet_names
        ]
        return [(sheet.name, _read_cells(sheet)) for sheet in sheets if sheet.width]


def _read_cells(sheet: Any) -> pl.DataFrame:
    """Return the cells of a fastexcel `sheet` as text, with error values such as `#REF!`."""
    batch, cell_errors = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    errors_by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for error in cell_errors.errors if cell_errors else []:
        row_index, column_index = error.offset_position
        kind = re.search(r"Error\((\w+)\)", error.detail)
        errors_by_column[column_index][row_index] = _ERROR_VALUES[kind[1] if kind else "Value"]
    for column_index, errors in errors_by_column.items():
        columns[column_index].scatter(list(errors), list(errors.values()))
    return pl.DataFrame(columns)


def _convert_unsupported_errors(data: bytes) -> bytes:
    """Return the workbook `data`, with error cells as text if calamine would reject one of them."""
    if not data.startswith(b"PK"):
        return data
    supported = "|".join(re.escape(value[1:]) for value in _ERROR_VALUES.values())
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        converted = {}
        for name in filter(re.compile(_WORKSHEET_PATTERN).fullmatch, archive.namelist()):
            xml = archive.read(name)
            if b' t="e"' in xml and re.search(f"v>#(?!{supported})".encode(), xml):
                converted[name] = re.sub(rb' t="e"(?=[^<>]*>)', b' t="str"', xml)
        if not converted:
            return data
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as output:
            for name in archive.namelist():
                output.writestr(name, converted.get(name) or archive.read(name))
    return buffer.getvalue()


def _check_sheet_extent(data: bytes, source: str) -> None:
    """Limit the used range: calamine allocates all of it, however few cells have a value."""
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if damaged_member := archive.testzip():  # calamine ignores some corruption
            raise zipfile.BadZipFile(f"{damaged_member} fails its checksum")
        for name in archive.namelist():
            if re.fullmatch(_WORKSHEET_PATTERN, name):
                xml = archive.read(name)
                # A column of one letter keeps even the longest sheet within the limit.
                letters = set(re.findall(rb' r="([A-Z]{2,3})\d+"(?![^>]*/>)', xml))
                last_column = max(letters, key=lambda each: (len(each), each), default=b"Z")
                column_count = sum((c - 64) * 26**n for n, c in enumerate(reversed(last_column)))
                row_count = max(map(int, re.findall(rb'row r="(\d{1,9})"', xml)), default=0)
                if row_count * column_count > limits.MAX_SHEET_CELLS:
                    raise DataError(
                        f"A sheet of {source} extends to cell {last_column.decode()}{row_count}, "
                        f"above the limit of {limits.MAX_SHEET_CELLS:,} cells. Delete the cells "
                        "outside the table."
                    )
