"""Property tests: tables round-trip in every format, and damaged files raise only `DataError`."""

import csv
import gzip
import io
import json
import zipfile
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectrec.errors import DataError
from reflectrec.io.formats import tokens
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset, read_history, read_item_filter, read_pairs, read_titles

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=200)
COLUMN_NAMES = {
    "user": ["user", "userId", "Customer ID", "user_id:token"],
    "item": ["item", "movie_id", "ISBN", "PRODUCT"],
    "rating": ["rating", "Stars", "rating:float"],
    "time": ["timestamp", "Date"],
}
TIME_FORMATTERS = [
    str,
    lambda seconds: f"{seconds}000",
    lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(),
    lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%d %b %Y %H:%M:%S}",
]
plain_ids = st.from_regex(r"[0-9]{1,3}|[uéN][0-9A]{1,20}", fullmatch=True)
any_ids = plain_ids | st.from_regex(r'[a-cß€][a-c ,;|:"\t]{0,6}[a-c"]', fullmatch=True)


def create_table_strategy(ids):
    row = st.tuples(
        ids, ids, st.integers(1, 10).map(lambda n: n / 2), st.integers(10**9, 2 * 10**9)
    )
    return st.lists(row, min_size=1, max_size=12, unique_by=lambda row: row[:2])


def build_text(grid, separator, pad="", quoting=csv.QUOTE_MINIMAL, end="\n"):
    def format_cell(text):
        needs_quotes = quoting == csv.QUOTE_ALL or any(c in text for c in separator + '"\t')
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    return "".join((pad + separator + pad).join(map(format_cell, row)) + end for row in grid)


def build_workbook(grid):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(grid):
            sheet.write_row(index, 0, row)
    return buffer.getvalue()


def build_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table", content)
    return buffer.getvalue()


def build_parquet(grid):
    buffer = io.BytesIO()
    pl.DataFrame(grid[1:], grid[0], orient="row").write_parquet(buffer)
    return buffer.getvalue()


def build_json_lines(grid):
    return "\n".join(json.dumps(dict(zip(grid[0], row, strict=True))) for row in grid[1:]).encode()


@st.composite
def draw_table_and_content(draw):
    def draw_choice(*choices):
        return draw(st.sampled_from(choices))

    file_format = draw_choice(
        ",", "\t", ";", "|", "::", " ", build_workbook, build_parquet, build_json_lines
    )
    has_header = file_format in (build_parquet, build_json_lines) or draw_choice(True, False)
    column_count, format_time = draw_choice(2, 3, 4), draw_choice(*TIME_FORMATTERS)
    table = [
        row[:column_count]
        for row in draw(create_table_strategy(any_ids if has_header else plain_ids))
    ]
    decimal_mark = "," if file_format == ";" else "."
    formatters = str, str, lambda rating: str(rating).replace(".", decimal_mark), format_time
    grid = [
        [formatter(cell) for formatter, cell in zip(formatters, row, strict=False)] for row in table
    ]
    if has_header:
        order = draw(st.permutations(range(column_count)))
        grid = [[draw_choice(*names) for names in COLUMN_NAMES.values()], *grid]
        grid = [[row[index] for index in order] for row in grid]
    if callable(file_format):
        content = file_format(grid)
    else:
        grid.insert(draw(st.integers(0, len(grid))), [])
        text_options = (
            draw_choice("", " "),
            draw_choice(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
            draw_choice("\n", "\r\n"),
        )
        text = draw_choice("", "Exported table\n\n" * has_header) + build_text(
            grid, file_format, *text_options
        )
        # Random letters do not identify a legacy code page.
        content = text.encode(draw_choice("utf-8", "utf-8-sig", "utf-16"))
    return table, draw_choice(bytes, gzip.compress, build_zip)(content)


@deterministic_settings
@given(draw_table_and_content())
def test_table_round_trips(example):
    table, content = example
    assert read_dataset(io.BytesIO(content)).to_frame().rows() == table


@deterministic_settings
@given(st.lists(st.lists(st.text('ab ,"\né', max_size=4), min_size=2, max_size=4), min_size=1))
def test_split_records_inverts_csv_writer(grid):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(grid)
    assert tokens.split_records(text.getvalue(), ",")["cells"].to_list() == grid


GRID = [["user", "item", "rating", "date"]]
GRID += [[f"{n % 3}", f"é {n}", f"{n % 5 + 1}", f"2024-01-{n + 10}"] for n in range(8)]
VALID_CONTENTS = {
    "csv": build_text(GRID, ",", quoting=csv.QUOTE_ALL).encode(),
    "colons": build_text(GRID[1:], "::").encode(),
    "spaces": build_text(GRID, " ").encode("utf-16"),
    "netflix": b"1:\n7,3,2005-09-06\n8,4,2005-09-07\n2:\n7,5,2005-09-08\n",
    "json": build_json_lines(GRID),
    "gzip": gzip.compress(build_text(GRID, ";").encode(), mtime=0),
    "zip": build_zip(build_text(GRID, "\t")),
    "xlsx": build_workbook(GRID),
    "parquet": build_parquet(GRID),
}
READERS = [
    read_dataset,
    lambda source: read_dataset(source, ReadOptions(skip_bad_rows=True)),
    lambda source: read_dataset(source, ReadOptions(wide=True, skip_bad_rows=True)),
    read_history,
    read_pairs,
    read_titles,
    read_item_filter,
]


def mutate_content(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 5)):
        start, length = rng.integers(len(content) + 1), rng.choice([0, 1, 1, 1, 9, 10**6])
        noise = [rng.bytes(1), b"", *b', " : \n \r \0 - { ['.split(b" "), content[: start % 40]]
        content[start : start + length] = noise[rng.integers(len(noise))]
    return bytes(content)


@pytest.mark.parametrize("file_format", VALID_CONTENTS)
def test_damaged_file_is_read_or_raises_data_error(file_format):
    rng = np.random.default_rng(0)
    error_count = 0
    for reader in READERS * (40 if file_format == "parquet" else 8):
        try:
            reader(io.BytesIO(mutate_content(VALID_CONTENTS[file_format], rng)))
        except DataError:
            error_count += 1
    assert error_count > 0
