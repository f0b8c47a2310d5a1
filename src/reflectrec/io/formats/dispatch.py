"""Opens any source as a `SourceTable`. A file's content determines its format, not its suffix."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.encoding import decode_text, describe_detection, format_encoding
from reflectrec.io.formats import lakehouse
from reflectrec.io.formats.adjacency import (
    ADJACENCY_COLUMN_NAMES,
    AdjacencyMode,
    read_adjacency_table,
)
from reflectrec.io.formats.archives import extract_contents
from reflectrec.io.formats.columnar import is_parquet_file, read_columnar_table
from reflectrec.io.formats.concatenation import ConcatenatedTable
from reflectrec.io.formats.databases import SQLITE_SIGNATURE, is_database, read_database_table
from reflectrec.io.formats.delimited import read_text_table
from reflectrec.io.formats.directories import find_table_paths
from reflectrec.io.formats.json_rows import is_json, read_json_table
from reflectrec.io.formats.netflix import is_netflix_text, read_netflix_files
from reflectrec.io.formats.objects import read_object_table
from reflectrec.io.formats.workbook import read_workbook_table
from reflectrec.io.layout import DetectionOptions
from reflectrec.io.source_table import SourceTable
from reflectrec.io.sources import (
    Bytes,
    Content,
    convert_read_errors,
    get_polars_source,
    read_content,
)

_UNSUPPORTED_FORMATS = {
    rb"%PDF-": "a PDF",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive",
    rb'(?s).{4}\0{4}\{"': "a model file",
    rb"(?i)\s*<(!doctype|html|\?xml|table)": "a web page or XML",
    rb"%%MatrixMarket": "a Matrix Market file, which scipy.io.mmread can load",
    rb"\{\\rtf": "rich text",
    rb"version https://git-lfs": "a Git LFS pointer to a file that was not fetched",
}


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | io.IOBase)


def open_table(
    source: Any, detection_options: DetectionOptions, adjacency_mode: AdjacencyMode = "never"
) -> SourceTable:
    if not is_file(source):
        return read_object_table(source, detection_options.wide)
    if is_database(source):
        return read_database_table(source, detection_options)
    if isinstance(source, io.TextIOBase):  # already decoded, and `read_content` gives UTF-8
        detection_options = replace(detection_options, encoding="utf-8")
    elif source not in ("", "-") and not hasattr(source, "read"):
        directory = os.path.expanduser(source)  # noqa: PTH111
        if os.path.isdir(directory):  # noqa: PTH112
            return _read_directory(Path(directory), detection_options, adjacency_mode)
    content = read_content(source)
    files = extract_contents(content, detection_options.filename_pattern)
    return _read_files(files, content.source, detection_options, adjacency_mode)


def _read_directory(
    directory: Path, detection_options: DetectionOptions, adjacency_mode: AdjacencyMode
) -> SourceTable:
    source, filename_pattern = str(directory), detection_options.filename_pattern
    with convert_read_errors(source):
        if table_format := lakehouse.detect_table_format(directory):
            if table_format != lakehouse.DELTA_LAKE:
                raise lakehouse.create_table_format_error(source, table_format)
            frame = lakehouse.read_delta_frame(directory, source)
            return SourceTable(source, table_format, frame.columns, frame.to_series)
        paths = find_table_paths(directory, source, filename_pattern)
        is_parquet = {path: is_parquet_file(path) and path.stat().st_size > 0 for path in paths}
    # A single Parquet part still has the columns of its partitions.
    if len(paths) == 1 and not (
        is_parquet[paths[0]] and "=" in str(paths[0].parent)[len(source) :]
    ):
        return open_table(paths[0], detection_options, adjacency_mode)
    files: list[Content | Path] = []
    total_size = 0
    for path in paths:
        if is_parquet[path]:  # only the columns that are used are read from it
            files.append(path)
            continue
        contents = extract_contents(read_content(path), filename_pattern)
        total_size += sum(len(content.data) for content in contents)
        limits.check_size(total_size, source)
        files += contents
    return _read_files(files, source, detection_options, adjacency_mode)


def _read_files(
    files: Sequence[Content | Path],
    source: str,
    detection_options: DetectionOptions,
    adjacency_mode: AdjacencyMode,
) -> SourceTable:
    """Open `files`, which are in or below `source`, as one table. A `Path` is a Parquet file."""

    def read_file(
        file: Content | Path, options: DetectionOptions, mode: AdjacencyMode
    ) -> SourceTable:
        if isinstance(file, Path):
            return read_columnar_table(file, str(file), "Parquet")
        table = _read_by_signature(file.data, file.source, options, mode)
        table.format_name = ", ".join([table.format_name, *file.container_formats])
        return table

    if len(files) == 1 and isinstance(files[0], Content):
        return read_file(files[0], detection_options, adjacency_mode)
    contents = [file for file in files if isinstance(file, Content)]
    if len(contents) == len(files) and all(is_netflix_text(file.data) for file in contents):
        texts = {
            name: decode_text(data, name, detection_options.encoding)[0]
            for name, data, _ in contents
        }
        return read_netflix_files(texts, source)
    tables = [read_file(file, detection_options, adjacency_mode) for file in files]
    # A file of a few rows shows too little of its layout, so it is read like the longest one.
    reference = max(tables, key=_rank_as_reference)
    names, encoding = tuple(filter(None, reference.column_names)), reference.encoding
    if names == ADJACENCY_COLUMN_NAMES:
        adjacency_mode = "expected"
    options = replace(
        detection_options,
        requested_names=detection_options.requested_names + names,
        default_encoding=encoding or detection_options.default_encoding,
    )
    for index, table in enumerate(tables):
        has_other_encoding = encoding not in (None, "utf-16") and table.encoding not in (
            None,
            encoding,
        )
        if set(table.column_names) != set(reference.column_names) or has_other_encoding:
            tables[index] = read_file(files[index], options, adjacency_mode)
    return ConcatenatedTable(source, tables)


def _rank_as_reference(table: SourceTable) -> tuple[bool, bool, int]:
    has_header = any(table.column_names)
    return has_header, table.encoding is not None, len(table.sample_cells(0)) if has_header else 0


def _read_by_signature(
    data: Bytes, source: str, detection_options: DetectionOptions, adjacency_mode: AdjacencyMode
) -> SourceTable:
    if data[:5] == b"PAR1\x15" or data[:4] == data[-4:] == b"PAR1":
        return read_columnar_table(get_polars_source(data), source, "Parquet")
    if data[:7] == b"ARROW1\0":
        return read_columnar_table(get_polars_source(data), source, "Arrow")
    if data[:4] == b"\xff\xff\xff\xff":  # the continuation marker before each message
        return read_columnar_table(get_polars_source(data), source, "Arrow stream")
    if data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return read_workbook_table(data[:], source, detection_options)
    if data[: len(SQLITE_SIGNATURE)] == SQLITE_SIGNATURE:
        raise DataError(f"{source} is an SQLite database. Pass the path of its uncompressed file.")
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if re.match(magic, data[:4096]):
            raise DataError(
                f"{source} is {description}. Pass a table, such as CSV, xlsx or Parquet."
            )
    text, encoding = decode_text(
        data, source, detection_options.encoding, detection_options.default_encoding
    )
    table = (
        read_json_table(text[:], source, detection_options.requested_names)
        if is_json(text[:4096])
        else read_adjacency_table(text, source, adjacency_mode)
        or read_text_table(text, source, detection_options)
    )
    if encoding:
        table.encoding = encoding
        table.format_name += f", {format_encoding(encoding)}"
        if (
            encoding not in ("utf-16", detection_options.default_encoding)
            and not detection_options.encoding
        ):
            table.notes.append(describe_detection(text, encoding))
    return table
