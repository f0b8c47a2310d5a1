"""Input size limits. Each is far above normal use, and input above one is rejected early."""

from mmap import mmap

from reflectrec.errors import DataError

MAX_LINE_BYTES = 4 * 2**20
MAX_INPUT_BYTES = 16 * 2**30  # in memory, after decompression
MAX_ROWS = 2**31 - 1  # since rows are indexed by int32
MAX_COLUMNS, MAX_WIDE_COLUMNS = 2_000, 100_000
MAX_SHEET_CELLS = 10**8  # the rectangle up to a sheet's last row and column
_RATIO_THRESHOLD_BYTES = 128 * 2**20
_MAX_COMPRESSION_RATIO = 100  # rating files compress about fivefold


def check_size(size: int, source: str, compressed_size: int | None = None) -> None:
    """Raise a `DataError` if `size` bytes, perhaps from `compressed_size` bytes, are too many."""
    if compressed_size is not None and size > max(
        _RATIO_THRESHOLD_BYTES, _MAX_COMPRESSION_RATIO * compressed_size
    ):
        raise DataError(
            f"{source} decompresses to over {_RATIO_THRESHOLD_BYTES >> 20} MiB and over "
            f"{_MAX_COMPRESSION_RATIO} times its compressed size, which is the limit. If you trust "
            "it, decompress it first."
        )
    if size > MAX_INPUT_BYTES:
        raise DataError(
            f"{source} holds more than {MAX_INPUT_BYTES >> 30} GiB, which is the limit. "
            "Keep only the columns that are needed, or save it as Parquet."
        )


def check_row_count(row_count: int, source: str) -> None:
    if row_count > MAX_ROWS:
        raise DataError(
            f"{source} has {row_count:,} rows, and the limit is {MAX_ROWS:,}. Use fewer."
        )


def check_column_count(column_count: int, source: str, is_wide: bool) -> None:
    if column_count > (max_count := MAX_WIDE_COLUMNS if is_wide else MAX_COLUMNS):
        wide_hint = "" if is_wide else ", or `wide=True` if each item has a column"
        raise DataError(
            f"{source} has {column_count:,} columns, and the limit is {max_count:,}. Use one row "
            f"per rating{wide_hint}."
        )


def check_line_lengths(text: bytes | mmap, source: str) -> None:
    """Raise a `DataError` for a line above `MAX_LINE_BYTES`. Valid text is only sampled."""
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        end = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line_number = text[:start].count(b"\n") + 1
            raise create_line_length_error(f"{source}, line {line_number}")
        start = end + 1


def create_line_length_error(location: str) -> DataError:
    return DataError(
        f"{location}: a line is longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit. "
        "Check that this is a table with one row on each line."
    )
