"""Parquet and Arrow IPC files. Polars reads them, and PyArrow the types that Polars rejects."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import polars as pl

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.formats.arrow import convert_arrow_column
from reflectrec.io.formats.decoder_errors import convert_decoder_errors
from reflectrec.io.source_table import SourceTable

ColumnarFormat = Literal["Parquet", "Arrow", "Arrow stream"]
_PARQUET_SUFFIXES = ".parquet", ".parq", ".pq"


def is_parquet_file(path: Path) -> bool:
    """Return whether `path` has the suffix or the signature of Parquet."""
    if not path.is_file():
        return False
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


def read_columnar_table(
    file: bytes | Path, source: str, file_format: ColumnarFormat
) -> SourceTable:
    """Open the content or path `file`, whose columns are decoded on request."""
    open_with_pyarrow = cache(lambda: _open_file(file, file_format))
    frame = None
    with suppress(DataError), convert_decoder_errors(source, file_format):
        scan = _scan_file(file, file_format)
        names, row_count = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
        frame = scan
    if frame is None:
        with convert_decoder_errors(source, file_format):
            names, row_count, _ = open_with_pyarrow()
    limits.check_row_count(row_count, source)

    @cache
    def read_column(index: int) -> pl.Series:
        if frame is not None:
            with suppress(DataError), convert_decoder_errors(source, file_format):
                return frame.select(pl.nth(index)).collect().to_series()
        with convert_decoder_errors(source, file_format):
            column = open_with_pyarrow()[2](names[index])
            column.validate(full=True)
            return convert_arrow_column(column)

    return SourceTable(source, file_format, names, read_column)


def _scan_file(file: bytes | Path, file_format: ColumnarFormat) -> pl.LazyFrame:
    if file_format == "Parquet":
        return pl.scan_parquet(file, glob=False, hive_partitioning=False)
    if file_format == "Arrow":
        return pl.scan_ipc(file, glob=False, hive_partitioning=False)
    return pl.read_ipc_stream(file).lazy()


def _open_file(
    file: bytes | Path, file_format: ColumnarFormat
) -> tuple[list[str], int, Callable[[str], Any]]:
    """Return the column names, the row count and a function that reads a column with PyArrow."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def open_input() -> Any:
        return pa.BufferReader(file) if isinstance(file, bytes) else pa.memory_map(str(file))

    def read_parquet_column(name: str) -> Any:
        # Reopened for each column, because a table can have more parts than file descriptors.
        with pq.ParquetFile(open_input()) as parquet_file:
            return parquet_file.read([name], use_threads=False).column(name)

    if file_format == "Parquet":
        with pq.ParquetFile(open_input()) as parquet_file:
            names = parquet_file.schema_arrow.names
            return names, parquet_file.metadata.num_rows, read_parquet_column
    open_reader = pa.ipc.open_file if file_format == "Arrow" else pa.ipc.open_stream
    table = open_reader(open_input()).read_all()
    return table.column_names, table.num_rows, table.column
