"""Reads the Netflix Prize layout: a line `17:`, then its `user,rating,date` lines."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import PurePath

import polars as pl

from reflectrec.io.dictionary_column import create_categorical_type
from reflectrec.io.source_table import SourceTable
from reflectrec.io.sources import Bytes, get_polars_source


@dataclass
class _NetflixTable(SourceTable):
    file_names: list[str] = field(default_factory=list)
    line_offsets: list[int] = field(default_factory=list)  # the number of lines before each file

    def format_location(self, row: int) -> str:
        assert self.line_numbers is not None
        line_number = self.line_numbers[int(row)]
        index = bisect_left(self.line_offsets, line_number) - 1
        return f"{self.file_names[index]}, line {line_number - self.line_offsets[index]}"


def is_netflix_text(text: Bytes) -> bool:
    return re.match(rb"\s*\d+:[ \t]*\r?\n", text) is not None


def read_netflix_files(texts: dict[str, Bytes], source: str) -> SourceTable:
    """Read `texts`, by their paths below `source`, in one scan: there is a file for each item."""
    line_counts = (text[:].count(b"\n") + 1 for text in texts.values())
    table = _NetflixTable(
        **vars(read_netflix_table(b"\n".join(texts.values()), source)),
        file_names=[PurePath(path).relative_to(source).as_posix() for path in texts],
        line_offsets=list(accumulate(line_counts, initial=0)),
    )
    table.format_name += f", {len(texts):,} files"
    return table


def read_netflix_table(text: Bytes, source: str) -> SourceTable:
    line = pl.col("text")
    item = pl.when(line.str.ends_with(":")).then(line.str.strip_suffix(":")).forward_fill()
    cells = line.str.splitn(",", 3).struct
    frame = (
        pl.scan_lines(get_polars_source(text), name="text", glob=False)
        .with_row_index("line", 1)
        .with_columns(line.str.strip_chars())
        .with_columns(item=item)
        .filter(~line.str.ends_with(":"), line != "")
        .select(
            "line",
            cells[0].cast(create_categorical_type()).alias("user"),
            pl.col("item").cast(create_categorical_type()),
            cells[1].cast(create_categorical_type()).alias("rating"),
            cells[2].cast(create_categorical_type()).alias("date"),
        )
        .collect(engine="streaming")
    )
    line_numbers = frame.drop_in_place("line")
    if frame["date"].is_null().all():  # the probe and qualifying files have no ratings
        frame = frame.drop("date")
        if frame["rating"].head(1).cast(pl.String).str.contains("-").any():
            frame = frame.rename({"rating": "date"})
    table = SourceTable(
        source, "text, Netflix Prize layout", frame.columns, frame.to_series, line_numbers, "line"
    )
    last_column = frame.to_series(-1)
    if last_column.null_count() < len(last_column):
        table.malformed_rows = dict.fromkeys(last_column.is_null().arg_true(), "is truncated")
    table.is_text = True
    return table
