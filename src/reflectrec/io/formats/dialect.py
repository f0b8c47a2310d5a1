"""Detects the separator of delimited text."""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

import polars as pl

from reflectrec.io.formats import tokens
from reflectrec.io.layout import (
    NUMBER_PATTERN,
    SAMPLE_ROW_COUNT,
    DetectionOptions,
    Layout,
    find_layout,
    is_number,
)
from reflectrec.io.sources import Bytes
from reflectrec.io.timestamps import DATE_PATTERN

# In tie-breaking order: the later ones are more often part of a value.
SEPARATOR_NAMES = {
    "::": "`::`",
    "\t": "tabs",
    ";": "semicolons",
    "|": "pipes",
    ",": "commas",
    "\x01": "Ctrl-A",
    "，": "full-width commas",
    tokens.WHITESPACE_SEPARATOR: "spaces",
    " ": "spaces",
}
NO_SEPARATOR = "\x1f"  # for a single column
_SPACE_SEPARATORS = tokens.WHITESPACE_SEPARATOR, " "
_HEAD_BYTES = 2**18
_VALUE_PATTERN = re.compile(f"{NUMBER_PATTERN}|{DATE_PATTERN}")


class Dialect(NamedTuple):
    separator: str
    head: pl.DataFrame  # the first records, from `tokens.split_records`
    layout: Layout


def find_dialect(text: Bytes, detection_options: DetectionOptions) -> Dialect:
    """Try each separator on the first lines of `text`, and return the best-scoring one."""
    end = text.find(b"\n", _HEAD_BYTES)
    lines = text[: end if end > 0 else None].decode().split("\n")
    row_indices = (index for index, line in enumerate(lines) if line.strip() and line[:2] != "# ")
    lines = lines[: next(islice(row_indices, SAMPLE_ROW_COUNT - 1, None), len(lines)) + 1]
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # Excel's separator declaration
        return _build_dialect("\n".join(["", *lines[1:]]), declaration[1], detection_options)
    head = "\n".join(lines)
    dialects = {
        separator: _build_dialect(head, separator, detection_options)
        for separator in SEPARATOR_NAMES
        if separator[0] in head
    }
    if " " in dialects:  # consecutive spaces are padding, unless they enclose an empty cell
        single_score, repeated_score = (
            _compute_width_consistency(dialects[separator].layout)
            for separator in (" ", tokens.WHITESPACE_SEPARATOR)
        )
        del dialects[tokens.WHITESPACE_SEPARATOR if single_score > repeated_score else " "]
    candidates = [dialect for dialect in dialects.values() if _is_table(dialect, detection_options)]
    candidates = [
        candidate
        for candidate in candidates
        if not any(_is_dominated(candidate, other) for other in candidates)
    ]
    if not candidates:
        return _build_dialect(head, NO_SEPARATOR, detection_options)
    return max(candidates, key=_score_dialect)


def _build_dialect(head: str, separator: str, detection_options: DetectionOptions) -> Dialect:
    records = tokens.split_records(head, separator)
    return Dialect(separator, records, find_layout(tokens.strip_cells(records), detection_options))


def _is_table(dialect: Dialect, detection_options: DetectionOptions) -> bool:
    layout = dialect.layout
    consistency = _compute_width_consistency(layout)
    if layout.column_count < 2 and not (layout.sample_rows and consistency > 0.6):
        return False
    if detection_options.min_column_count > 1 or layout.recognized_name_count > 1:
        return True
    # If one column suffices, a space or a comma may be part of a title.
    if dialect.separator in _SPACE_SEPARATORS:
        first_cells = {row[0] for row in layout.sample_rows}
        value_count = _compute_mean_value_count(layout)
        is_varied = len(first_cells) > 1 or value_count > 1 or len(layout.sample_rows) == 1
        return consistency > 0.9 and value_count > 0.7 and is_varied
    return layout.recognized_name_count > 0 or consistency > 0.6


def _is_dominated(dialect: Dialect, other: Dialect) -> bool:
    """Return whether `dialect` splits on spaces, and `other` fits without splitting numbers."""
    if dialect.separator not in _SPACE_SEPARATORS or other.separator in _SPACE_SEPARATORS:
        return False
    if (
        _compute_width_consistency(other.layout) <= 0.6
        or other.layout.recognized_name_count < dialect.layout.recognized_name_count
    ):
        return False
    cells = (cell for row in dialect.layout.sample_rows for cell in row)
    return not all(
        is_number(cell) for cell in cells if other.separator in cell or other.separator == "\t"
    )


def _score_dialect(dialect: Dialect) -> tuple[int, bool, int]:
    layout = dialect.layout
    consistency = _compute_width_consistency(layout)
    # The words of a title such as "User rating export" are not a header.
    name_count = layout.recognized_name_count * (consistency > 0.3)
    return name_count, consistency > 0.6, round(_compute_mean_value_count(layout))


def _compute_width_consistency(layout: Layout) -> float:
    """Return the fraction of rows with the most frequent cell count above 1."""
    widths = Counter(len(row) for row in layout.sample_rows if len(row) > 1)
    return max(widths.values(), default=0) / len(layout.sample_rows) if layout.sample_rows else 1.0


def _compute_mean_value_count(layout: Layout) -> float:
    """Return the mean number of cells per row that are numbers or dates."""
    rows = layout.sample_rows[:40]
    value_count = sum(
        _VALUE_PATTERN.fullmatch(cell[:100]) is not None for row in rows for cell in row[:50]
    )
    return value_count / max(len(rows), 1)
