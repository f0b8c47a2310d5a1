"""Reads JSON Lines, and JSON documents that contain a table."""

import json
import re
from typing import Any

import polars as pl

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.column_aliases import count_roles
from reflectrec.io.formats.decoder_errors import convert_decoder_errors
from reflectrec.io.source_table import SourceTable

# Numbers stay text, so that a long ID keeps its digits.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=lambda text: text.removesuffix(".0"), parse_constant=str
)
# A long number or deep nesting, which Polars cannot read exactly.
_POLARS_UNSUPPORTED_PATTERN = r":\s*-?[0-9]{16}|(?:[\[{][^\]}]*){40}"


def is_json(text: bytes) -> bool:
    """Return whether `text` starts as JSON, and not as a row with an ID in brackets.

    JSON after a code fence or a comment counts, so that it is rejected and not read as CSV.
    """
    start = rb'\{\s*["}]|\[\s*[\[\]{]|\[\s*[-"\d][^\[\]]*(\][ ,\r]*(\n|$)|$)'
    return re.match(rb"(\s*(```|//)[^\n]*\n)*\s*(" + start + b")", text) is not None


def read_json_table(text: bytes, source: str, requested_names: tuple[str, ...]) -> SourceTable:
    """Read `text` as one JSON document if it is one, and otherwise as JSON Lines.

    A key in `requested_names` is a column name, and not an ID.
    """
    if table := _read_ndjson_fast(text, source):
        return table
    content = text.decode()
    try:
        document = _DECODER.decode(content)
    except (ValueError, RecursionError) as error:
        lines = content.removesuffix("\n").split("\n")
        is_document = re.match(r"\s*(?:[\[{]\s*\n|```|//)", content)
        if is_document or not any(map(_parse_record, lines[:50])):
            raise DataError(f"{source} is not valid JSON: {error}. Correct it.") from None
    else:
        names, read_column = _build_column_reader(_extract_records(document, requested_names))
        return SourceTable(source, "JSON", names, read_column, location_unit="record", is_text=True)
    limits.check_line_lengths(text, source)
    rows = [_parse_record(line) for line in lines]
    table = SourceTable(
        source,
        "JSON Lines",
        *_build_column_reader(rows),
        location_unit="line",
        row_texts=pl.Series(lines),
    )
    table.malformed_rows = {
        index: "is not a JSON record" for index, row in enumerate(rows) if row is None
    }
    table.is_text = table.has_non_data_rows = True
    return table


def _read_ndjson_fast(text: bytes, source: str) -> SourceTable | None:
    """The fast path, if every line is an object and Polars would round none of its numbers."""
    if not re.match(rb"\{[^\n]*\}\r?\n\{", text):
        return None
    limits.check_line_lengths(text, source)
    lines = pl.read_lines(text.rstrip()).to_series()
    if (
        not lines.str.starts_with("{").all()
        or lines.str.contains(_POLARS_UNSUPPORTED_PATTERN).any()
    ):
        return None
    try:
        with convert_decoder_errors(source, "JSON Lines"):
            frame = pl.read_ndjson(text, infer_schema_length=None)
    except DataError:
        return None
    columns = []
    for column in frame:
        if isinstance(column.dtype, pl.Struct):
            columns += [f.alias(f"{column.name}.{f.name}") for f in column.struct.unnest()]
        else:
            columns.append(column)
    names = [column.name for column in columns]
    table = SourceTable(
        source, "JSON Lines", names, columns.__getitem__, location_unit="line", is_text=True
    )
    return table if len(frame) == len(lines) else None


def _parse_record(line: str) -> dict[str, Any] | list[Any] | None:
    try:
        row = _DECODER.decode(line)
    except ValueError, RecursionError:
        return None
    return row if isinstance(row, dict | list) else None


def _extract_records(document: Any, requested_names: tuple[str, ...]) -> list[Any]:
    """Return the records of an array, of an object that wraps one, or of pandas' formats."""
    if isinstance(document, list):
        return document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = [str(name) for name in document["columns"]]
        rows = (row if isinstance(row, list) else [] for row in document["data"])
        return [dict(zip(names, row, strict=False)) for row in rows]
    values = list(document.values())
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(tables) == 1:
        shared_fields = {key: value for key, value in document.items() if isinstance(value, str)}
        return [shared_fields | row if isinstance(row, dict) else row for row in tables[0]]
    column_names = {name for name in requested_names if not name.isdecimal()}
    if not count_roles(list(document)) and column_names.isdisjoint(document):  # the keys are IDs
        if all(isinstance(value, dict) for value in values):
            return [
                [user, *entry] for user, ratings in document.items() for entry in ratings.items()
            ]
        if all(isinstance(value, list) for value in values):
            return [[user, item] for user, items in document.items() for item in items]
        return [list(entry) for entry in document.items()]
    if all(isinstance(value, dict | list) for value in values):
        columns = [v if isinstance(v, dict) else dict(enumerate(v)) for v in values]
        columns_by_name = dict(zip(document, columns, strict=True))
        keys = dict.fromkeys(key for cells in columns for key in cells)
        return [{name: cells.get(key) for name, cells in columns_by_name.items()} for key in keys]
    return [document]


def _build_column_reader(rows: list[Any]) -> tuple[list[str], Any]:
    rows = [_flatten_record(row) for row in rows]
    keys = list(dict.fromkeys(key for shape in dict.fromkeys(map(tuple, rows)) for key in shape))

    def read_column(index: int) -> pl.Series:
        cells = (row.get(keys[index]) for row in rows)
        texts = [cell if cell is None or type(cell) is str else json.dumps(cell) for cell in cells]
        try:
            return pl.Series(texts, dtype=pl.String)
        except UnicodeError, TypeError:  # JSON can contain a lone surrogate
            return pl.Series([t and t.encode(errors="replace").decode() for t in texts])

    return [key if isinstance(key, str) else "" for key in keys], read_column


def _flatten_record(row: Any) -> dict[Any, Any]:
    """Return the cells of `row` by name or index. `{"user": {"id": 1}}` has `user.id`."""
    if not isinstance(row, dict):
        return {} if row is None else dict(enumerate(row if isinstance(row, list) else [row]))
    if dict not in map(type, row.values()):
        return row
    nested_fields = {
        f"{key}.{inner_key}": inner_value
        for key, value in row.items()
        if isinstance(value, dict)
        for inner_key, inner_value in value.items()
    }
    return {key: value for key, value in row.items() if not isinstance(value, dict)} | nested_fields
