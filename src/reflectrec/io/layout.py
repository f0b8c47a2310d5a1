"""Detects where a table starts in a file or sheet, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from reflectrec.io.column_aliases import count_roles, get_role_ranks, is_placeholder, normalize_name
from reflectrec.io.ratings import MISSING_VALUE_TEXTS, SPREADSHEET_ERROR_PATTERN
from reflectrec.io.sources import RATING_FILENAME_PATTERN

SAMPLE_ROW_COUNT = 300  # used to detect the layout and the column roles
# A blank line, a horizontal rule or a `# comment`.
IGNORED_LINE_PATTERN = r"^\s*(?:[-=+|:_,;\s]*|#\s.*)\s*$"
# A code fence, psql's row count, or a `//` or `%` comment. It is never a header or a row of data.
UNSUPPORTED_LINE_PATTERN = r"^\s*(?:```\w*|\(\d+ rows?\)|(?://|%)\s.*|%%.*)[\s,;|]*$"
UNSUPPORTED_LINE_DESCRIPTION = "is not a row of data"
NUMBER_PATTERN = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class DetectionOptions:
    """The options that affect how a table is located and parsed."""

    min_column_count: int = 2
    requested_names: tuple[str, ...] = ()  # column names that mark a row as the header
    wide: bool = False
    sheet: str | None = None
    filename_pattern: str = RATING_FILENAME_PATTERN
    encoding: str | None = None  # a codec name, used instead of detection
    default_encoding: str | None = None  # the only candidate of detection besides UTF-8 and UTF-16
    default_sheet: str | None = None  # used if `sheet` is None and the workbook has this sheet
    query: str | None = None  # the SQL for a database URL


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    preamble_row_count: int  # rows above the header or, without one, above the data
    data_start_index: int
    column_count: int
    recognized_name_count: int  # header cells that are requested names or aliases of a role
    sample_rows: list[list[str]]  # the first rows of data


def find_layout(rows: Sequence[list[str]], detection_options: DetectionOptions) -> Layout:
    """Detect the layout from the first `rows`, whose cells have no padding."""
    row_indices = [i for i, row in enumerate(rows) if not _is_row_match(IGNORED_LINE_PATTERN, row)]
    row_indices = list(
        dropwhile(lambda i: _is_row_match(UNSUPPORTED_LINE_PATTERN, rows[i]), row_indices)
    )
    header_index = (
        _find_wide_header(rows, row_indices)
        if detection_options.wide
        else _find_header_by_names(rows, row_indices, detection_options)
    )
    if header_index is None:
        row_indices = _skip_title_rows(rows, row_indices)
        header_index = _find_header_by_types(rows, row_indices)
    data_indices = [index for index in row_indices if header_index is None or index > header_index]
    sample_rows = [rows[index] for index in data_indices]
    column_count = _compute_mode([len(row) for row in sample_rows])
    if header_index is None:
        while column_count > 3 and not any(_get_cell(row, column_count - 1) for row in sample_rows):
            column_count -= 1
        start_index = data_indices[0] if data_indices else len(rows)
        return Layout(None, start_index, start_index, column_count, 0, sample_rows)
    header = [re.sub(r"^#\s*(?=\D)", "", rows[header_index][0]), *rows[header_index][1:]]
    # A trailing separator in the header adds no column, so a value under it makes a bad row.
    while (
        not header[-1]
        and len(header) > 1
        and not _is_mostly_non_empty(sample_rows, len(header) - 1)
    ):
        header.pop()
    return Layout(
        header,
        header_index,
        header_index + 1,
        len(header),
        _count_recognized_names(header, detection_options),
        sample_rows,
    )


def is_number(cell: str) -> bool:
    return len(cell) < 100 and re.fullmatch(NUMBER_PATTERN, cell) is not None


def _is_row_match(pattern: str, row: list[str]) -> bool:
    return re.match(pattern, " ".join(filter(None, row))[:200]) is not None


def _count_recognized_names(row: list[str], detection_options: DetectionOptions) -> int:
    requested_names = {
        normalize_name(name) for name in detection_options.requested_names if not name.isdecimal()
    }
    other_cells = [
        cell
        for cell in row[:200]
        if not (requested_names and normalize_name(cell) in requested_names)
    ]
    return min(len(row), 200) - len(other_cells) + count_roles(other_cells)


def _find_header_by_names(
    rows: Sequence[list[str]], row_indices: list[int], detection_options: DetectionOptions
) -> int | None:
    """Return the index of the row above the data that names the most roles, if any."""
    typical_cell_count = _compute_typical_cell_count(rows, row_indices)
    commented_indices = _find_commented_headers(rows, row_indices, typical_cell_count)
    best_index, max_name_count = None, 0
    for index in sorted({*row_indices[:60], *commented_indices}):
        row = rows[index]
        name_count = _count_recognized_names(row, detection_options)
        has_values = any(is_number(cell) for cell in row)
        # One name suffices only in a row as full as the data: `User,Ann` is export metadata.
        is_full = _count_non_empty_cells(row) >= typical_cell_count - (not row[0])
        if name_count > max_name_count and (name_count > 1 or (is_full and not has_values)):
            best_index, max_name_count = index, name_count
        elif is_full and has_values and typical_cell_count > 2:
            break
    if (
        max_name_count == 1
        and best_index is not None
        and best_index != next(iter(_skip_title_rows(rows, row_indices)), best_index)
    ):
        first_cells = [rows[index][0] for index in row_indices if index > best_index]
        if typical_cell_count > 1 or _compute_match_fraction(r".*\d.*", first_cells) < 1:
            return None  # a data row with an ID such as `book`
    return best_index


def _find_commented_headers(
    rows: Sequence[list[str]], row_indices: list[int], typical_cell_count: int
) -> list[int]:
    preamble_indices = range(row_indices[0] if row_indices else 0)
    return [
        index
        for index in preamble_indices
        if rows[index][0].startswith("#")
        and _count_non_empty_cells(rows[index]) == typical_cell_count > 1
    ]


def _find_wide_header(rows: Sequence[list[str]], row_indices: list[int]) -> int | None:
    """Return the index of the first row that is over half as full as the fullest row."""
    max_cell_count = max((_count_non_empty_cells(rows[index]) for index in row_indices), default=0)
    for index in row_indices:
        if 2 * (_count_non_empty_cells(rows[index]) + (not rows[index][0])) > max_cell_count:
            return index
    return None


def _skip_title_rows(rows: Sequence[list[str]], row_indices: list[int]) -> list[int]:
    """Return `row_indices` without the leading rows whose shape is unlike the data's."""
    typical_cell_count = _compute_typical_cell_count(rows, row_indices)
    column_count = _compute_mode([len(rows[index]) for index in row_indices])
    next_rows = [rows[index] for index in row_indices[len(row_indices) // 2 :]]
    shapes = set(map(_get_type_signature, next_rows))
    first_cell_counts = Counter(rows[index][0] for index in row_indices)
    for position, index in enumerate(row_indices):
        row, shape = rows[index], _get_type_signature(rows[index])
        cell_count = _count_non_empty_cells(row)
        min_cell_count = min(typical_cell_count, max(typical_cell_count - 1, 3))
        if len(row) == column_count and cell_count >= min_cell_count:
            return row_indices[position:]
        # A malformed first row must be reported as a bad row, and not skipped as a title.
        data_indicators = (
            shape[0] and any(other[0] for other in shapes),
            shape in shapes and (len(row) == column_count or any(shape)),
            row[0] and first_cell_counts[row[0]] > 1,
            not row[0] and len(row) == column_count and any(map(is_number, row)),
            len(row) > column_count and is_number(row[-1]) and index + 1 in row_indices,
        )
        if any(data_indicators) and (cell_count >= min(typical_cell_count, 2) or shape[0]):
            return row_indices[position:]
    return row_indices


def _find_header_by_types(rows: Sequence[list[str]], row_indices: list[int]) -> int | None:
    """Return the index of the last leading row with words where the data has numbers."""
    header_index = None
    for position, index in enumerate(row_indices[:5]):
        next_rows = [rows[later_index] for later_index in row_indices[position + 1 :]]
        if not next_rows or not _is_header(rows[index], next_rows):
            break
        header_index = index
    return header_index


def _is_header(row: list[str], next_rows: list[list[str]]) -> bool:
    columns = [
        [cell for r in next_rows if (cell := _get_cell(r, index))]
        for index in range(min(len(row), 50))
    ]
    labels = row[1:] if not row[0] else row
    if len(labels) > 1 and labels == [str(n) for n in range(len(labels))]:  # pandas' default labels
        return not row[0] or any(
            _compute_match_fraction(r"\d{1,6}", cells) == 0 for cells in columns if cells
        )
    if len(row) > 2 and get_role_ranks(row[0]).keys() == {"user"} and row[0] not in columns[0]:
        return True  # a wide table with numeric item IDs
    if any(is_number(cell) or re.fullmatch(SPREADSHEET_ERROR_PATTERN, cell) for cell in row):
        return False
    pairs = zip(row, columns, strict=False)
    word_columns = [
        (cell, cells) for cell, cells in pairs if cell.lower() not in MISSING_VALUE_TEXTS
    ]
    numeric_fractions = (_compute_match_fraction(NUMBER_PATTERN, c) for _, c in word_columns)
    if len(row) > 1 and any(fraction > 0.6 for fraction in numeric_fractions):
        return not any(cell in cells or _is_id_like(cell) for cell, cells in word_columns)
    if any(character.isdigit() for cell in row[:50] for character in cell[:100]):
        return False
    if len(row) == 1:
        return normalize_name(row[0]) in ("id", "ids")
    return len(next_rows) > 2 and all(
        _compute_match_fraction(r".*\d.*", cells) == 1 for cells in columns
    )


def _is_id_like(cell: str) -> bool:
    """Return whether `cell`, which has letters, resembles an ID more than a column name."""
    return (
        bool(re.search(r"\d", normalize_name(cell)))
        and not is_placeholder(cell)
        and not get_role_ranks(cell)
    )


def _get_type_signature(row: list[str]) -> tuple[bool, ...]:
    return tuple(is_number(_get_cell(row, index)) for index in range(2))


def _compute_match_fraction(pattern: str, cells: list[str]) -> float:
    return sum(re.fullmatch(pattern, cell[:100]) is not None for cell in cells) / max(len(cells), 1)


def _get_cell(row: list[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def _count_non_empty_cells(row: list[str]) -> int:
    return len(row) - row.count("")


def _compute_typical_cell_count(rows: Sequence[list[str]], row_indices: list[int]) -> int:
    return _compute_mode([_count_non_empty_cells(rows[index]) for index in row_indices])


def _is_mostly_non_empty(rows: list[list[str]], index: int) -> bool:
    return 2 * sum(bool(_get_cell(row, index)) for row in rows) > len(rows)


def _compute_mode(counts: list[int]) -> int:
    """Return the most frequent of `counts`. The larger wins a tie, as titles are short."""
    frequencies = Counter(counts)
    return max(frequencies, key=lambda count: (frequencies[count], count), default=0)
