"""Writes result tables to CSV, JSON Lines, Parquet or standard output, block by block."""

import gzip
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import polars as pl

from reflectrec.errors import OutputError
from reflectrec.io.formulas import escape_formulas
from reflectrec.serialization.atomic import check_writable, replace_file_atomically
from reflectrec.serialization.permissions import Restrictions

_PARQUET_SUFFIXES = ".parquet", ".pq"
_UNSUPPORTED_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".zip",
    ".bz2",
    ".xz",
    ".json",
    ".feather",
    ".arrow",
)
_TEXT_TYPES = pl.String, pl.Categorical, pl.Enum
_ROW_BLOCK_SIZE = 250_000


@dataclass
class WriteResult:
    row_count: int = 0
    escaped_count: int = 0  # the number of cells that `escape_formulas` changed


def check_table_path(path: str | os.PathLike[str] | None) -> None:
    """Raise an `OutputError` if `write_table` could not write `path`."""
    if path is None or path == "-":
        return
    if (suffix := Path(path).suffix.lower()) in _UNSUPPORTED_SUFFIXES:
        raise OutputError(f"Cannot write {path} as {suffix}. Use .csv, .tsv, .jsonl or .parquet.")
    check_writable(path)


def write_table(
    blocks: pl.DataFrame | Iterable[pl.DataFrame],
    path: str | os.PathLike[str] | None = None,
    *,
    raw_ids: bool = False,
    restrictions: Restrictions = (),
) -> WriteResult:
    """Write one or more blocks of the same columns, in the format of the path's suffix.

    Without a path, or with `-`, CSV goes to standard output. `raw_ids` leaves formulas unescaped.
    `restrictions` limit who may read a new file.
    """
    check_table_path(path)
    result = WriteResult()
    stream = _split_and_count_blocks(
        [blocks] if isinstance(blocks, pl.DataFrame) else blocks, result
    )
    if path is None or path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.writelines(_encode_text_blocks(stream, ".csv", raw_ids, result))
        sys.stdout.buffer.flush()
        return result
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    with (
        replace_file_atomically(path, restrictions) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        if suffix in _PARQUET_SUFFIXES:
            _write_parquet(stream, file)
        else:
            is_gzip = name.endswith(".gz")
            with gzip.GzipFile("", "wb", 1, file, 0) if is_gzip else nullcontext(file) as output:
                output.writelines(_encode_text_blocks(stream, suffix, raw_ids, result))
    return result


def _split_and_count_blocks(
    blocks: Iterable[pl.DataFrame], result: WriteResult
) -> Iterator[pl.DataFrame]:
    for block in blocks:
        result.row_count += len(block)
        yield from block.iter_slices(_ROW_BLOCK_SIZE) if len(block) else [block]


def _encode_text_blocks(
    blocks: Iterator[pl.DataFrame], suffix: str, raw_ids: bool, result: WriteResult
) -> Iterator[bytes]:
    for block_index, block in enumerate(blocks):
        # Polars would wrap the OSError of a closed pipe or a full disk in its exception type.
        buffer = io.BytesIO()
        if suffix in (".jsonl", ".ndjson"):
            block.write_ndjson(buffer)
        else:
            for column in [] if raw_ids else [c for c in block if isinstance(c.dtype, _TEXT_TYPES)]:
                cells, escaped_count = escape_formulas(column.cast(pl.String))
                block = block.with_columns(cells)
                result.escaped_count += escaped_count
            separator = "\t" if suffix == ".tsv" else ","
            block.write_csv(buffer, include_header=not block_index, separator=separator)
        yield buffer.getvalue()


def _write_parquet(blocks: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    from polars.io.plugins import register_io_source

    first_block = next(blocks, pl.DataFrame())
    context = copy_context()  # Polars iterates on another thread, which lacks the thread limit
    errors: list[BaseException] = []

    def generate_blocks(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            yield first_block
            while (block := context.run(next, blocks, None)) is not None:
                yield block
        except (Exception, KeyboardInterrupt) as error:  # Polars would wrap it
            errors.append(error)

    try:
        register_io_source(generate_blocks, schema=first_block.schema).sink_parquet(file)
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error)) from error
    if errors:
        raise errors[0]
