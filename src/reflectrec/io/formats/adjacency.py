"""Reads adjacency lists, as LightGCN publishes them: a user and their items on each line."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from reflectrec.arrays import Array
from reflectrec.io import limits
from reflectrec.io.column_aliases import get_role_ranks
from reflectrec.io.dictionary_column import create_categorical_type
from reflectrec.io.layout import IGNORED_LINE_PATTERN, SAMPLE_ROW_COUNT
from reflectrec.io.source_table import SourceTable, format_value
from reflectrec.io.sources import Bytes, get_polars_source
from reflectrec.io.timestamps import is_time

# With "expected", which suits a model trained on adjacency lists, lines may have any lengths.
type AdjacencyMode = Literal["never", "detect", "expected"]

# A model's schema stores these names, which shows that it was trained on adjacency lists.
ADJACENCY_COLUMN_NAMES = "user (first ID)", "item (other IDs)"
# Two tabs enclose an empty cell, which only a table has.
_LINE_PATTERN = r"^\s*[\w-]+(?:(?: +| *\t *)[\w-]+)*\s*$"
_SAMPLE_BYTES = 2**18
_MAX_PREAMBLE_LINES = 3
_MAX_TABLE_WIDTH = 4  # user, item, rating, time
_MIN_UNIFORM_WIDTH = 10  # from which lines of one length are not taken for a table
_MAX_RATING = 10


@dataclass
class _AdjacencyTable(SourceTable):
    line_texts: pl.Series | None = None  # not copied for each row, as a line has many

    def format_rows(self, rows: Array) -> pl.Series:
        assert self.line_texts is not None and self.line_numbers is not None
        return self.line_texts.gather(self.line_numbers.gather(rows) - 1)


def read_adjacency_table(text: Bytes, source: str, mode: AdjacencyMode) -> SourceTable | None:
    """Return a row for each user and item in the UTF-8 `text`, or None if it has another layout."""
    if mode == "never":
        return None
    limits.check_line_lengths(text, source)
    head_end = text.find(b"\n", _SAMPLE_BYTES) + 1 or len(text)
    head = text[:head_end].split(b"\n", SAMPLE_ROW_COUNT)[:SAMPLE_ROW_COUNT]
    if (preamble := _find_preamble([line.decode() for line in head])) is None:
        return None
    # Lines may be sorted by length, so the end is sampled as well.
    tail_start = text.rfind(b"\n", 0, max(len(text) - _SAMPLE_BYTES, 0)) + 1
    tail_start = max(tail_start, min(len(b"\n".join(head)) + 1, head_end))
    tail = text[tail_start:].rsplit(b"\n", SAMPLE_ROW_COUNT)[-SAMPLE_ROW_COUNT:]
    sample = map(bytes.decode, head[len(preamble) :] + tail)
    lines = [line for line in sample if not _is_ignored_line(line)]
    rows = [line.split() for line in lines if _is_id_line(line)]
    if len(lines) - len(rows) > 1 + len(lines) / 10 or not _is_adjacency_sample(rows, mode):
        return None
    return _parse_lines(text, source, preamble)


def _is_ignored_line(line: str) -> bool:
    return re.match(IGNORED_LINE_PATTERN, line[:200]) is not None


def _is_id_line(line: str) -> bool:
    """Return whether `line` has only IDs with a digit, unlike a header or a title."""
    return bool(re.match(_LINE_PATTERN, line)) and not re.search(r"(?<!\S)[^\s\d]++(?!\S)", line)


def _find_preamble(lines: list[str]) -> list[str] | None:
    """Return the lines above the first line of IDs, or None if they belong to a table."""
    text_line_count = 0
    for index, line in enumerate(lines):
        if _is_id_line(line):
            return lines[:index]
        text_line_count += not _is_ignored_line(line)
        has_table_header = any(
            get_role_ranks(word).keys() & {"rating", "time"} for word in line.split()[2:20]
        )
        if text_line_count > _MAX_PREAMBLE_LINES or has_table_header:
            break
    return None


def _is_adjacency_sample(rows: list[list[str]], mode: AdjacencyMode) -> bool:
    """Return whether `rows` are adjacency lists, and not a table with some malformed rows."""
    rows = [row for row in rows if len(row) > 1]
    if not rows:
        return False
    has_distinct_users = len({row[0] for row in rows}) > 0.9 * len(rows)
    [(modal_width, modal_count)] = Counter(map(len, rows)).most_common(1)
    is_ragged = len(rows) - modal_count > 1 + len(rows) / 5
    long_row_count = sum(len(row) > _MAX_TABLE_WIDTH for row in rows)
    if is_ragged and long_row_count > len(rows) / 5:
        return has_distinct_users or mode == "expected"
    has_times = any(_is_column_of(rows, index, is_time) for index in (2, 3))
    has_times &= not _is_column_of(rows, 1, is_time)
    has_ratings = _is_column_of(rows, 2, _is_rating)
    if mode == "expected":  # a few lines can have small item IDs by chance
        is_systematic = sum(len(row) > 2 for row in rows) >= 10
        has_ratings &= not has_distinct_users or (
            is_systematic and not _is_column_of(rows, 1, _is_rating)
        )
        return not has_times and not has_ratings
    is_uniform_list = modal_width >= _MIN_UNIFORM_WIDTH and all(
        len(set(row[1:])) == len(row) - 1 for row in rows
    )
    return has_distinct_users and (is_ragged or is_uniform_list) and not (has_times or has_ratings)


def _is_rating(cell: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,2}", cell) is not None and abs(int(cell)) <= _MAX_RATING


def _is_column_of(rows: list[list[str]], index: int, predicate: Callable[[str], bool]) -> bool:
    cells = [row[index][:100] for row in rows if len(row) > index]
    return bool(cells) and sum(map(predicate, cells)) >= 0.8 * len(cells)


def _parse_lines(text: Bytes, source: str, preamble: list[str]) -> SourceTable:
    line, ids = pl.col("text"), pl.col("ids")
    all_lines = pl.read_lines(get_polars_source(text), name="text", glob=False)
    lines = all_lines.with_row_index("line", 1)[len(preamble) :].with_columns(
        ids=line.str.extract_all(r"\S+"), is_valid=line.str.contains(_LINE_PATTERN)
    )
    is_user_only = pl.col("is_valid") & (ids.list.len() == 1) & line.str.contains(r"\d")
    # Any other invalid line keeps one row, which validation reports or drops as a comment.
    pairs = (
        lines.filter(~is_user_only)
        .select(
            "line",
            "is_valid",
            user=ids.list.first().cast(create_categorical_type()),
            item=pl.when("is_valid").then(ids.list.slice(1)),
        )
        .explode("item", empty_as_null=True, keep_nulls=True)
        .with_columns(pl.col("item").cast(create_categorical_type()))
    )
    notes = [
        f"Skipped above the table: {format_value(skipped_line.strip())}."
        for skipped_line in preamble
        if skipped_line.strip()
    ][:1]
    if user_count := lines.select(is_user_only.sum()).item():
        notes.append(f"Skipped {user_count:,} user{'s' * (user_count > 1)} without items.")
    return _AdjacencyTable(
        source,
        "text, adjacency lists",
        list(ADJACENCY_COLUMN_NAMES),
        pairs.select("user", "item").to_series,
        pairs["line"],
        location_unit="line",
        is_text=True,
        has_non_data_rows=True,
        malformed_rows=dict.fromkeys(
            (~pairs["is_valid"]).arg_true(), "is not a user followed by item IDs"
        ),
        line_texts=all_lines["text"],
        notes=notes,
    )
