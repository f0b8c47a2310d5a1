"""Table formats whose data files still hold deleted rows: Delta Lake, Iceberg, Hudi and Paimon."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.formats.decoder_errors import convert_decoder_errors

DELTA_LAKE = "Delta Lake"
# The glob pattern of each format's metadata, relative to the root directory of a table.
_METADATA_PATTERNS = {
    DELTA_LAKE: "_delta_log",
    "Iceberg": "metadata/*.metadata.json*",
    "Hudi": ".hoodie",
    "Paimon": "snapshot/snapshot-*",
}
_DATA_DIRECTORY_PATTERN = r"data|bucket-\d+|[^=]+=.*"


def detect_table_format(directory: Path) -> str | None:
    """Return the format of the table whose root is `directory`, or None if it is no such root."""
    patterns = _METADATA_PATTERNS.items()
    return next((name for name, pattern in patterns if any(directory.glob(pattern))), None)


def check_not_inside_table(directory: Path) -> None:
    """Raise a `DataError` if `directory` is a partition or the data directory of such a table."""
    directory = directory.resolve()
    for parent in directory.parents:
        if table_format := detect_table_format(parent):
            raise create_table_format_error(str(parent), table_format)
        if not re.fullmatch(_DATA_DIRECTORY_PATTERN, parent.name):
            return


def find_table_roots(member_names: Collection[str]) -> dict[str, str]:
    """Map the path prefix of each such table among an archive's `member_names` to its format."""
    roots: dict[str, str] = {}
    for table_format, pattern in reversed(_METADATA_PATTERNS.items()):
        metadata = re.escape(pattern).replace(r"\*", "[^/]*")
        matches = map(re.compile(f"((?:[^/]*/)*?){metadata}(?:/|$)").match, member_names)
        roots |= {match[1]: table_format for match in matches if match}
    return roots


def create_table_format_error(root: str, table_format: str) -> DataError:
    """Return the error for data files of the table at `root` that cannot be read directly."""
    hint = "Export its current snapshot to Parquet or CSV, and pass that file."
    if table_format == DELTA_LAKE:
        hint = "Pass its root directory, extracted, so that its transaction log is applied."
    return DataError(
        f"{root} is a table in {table_format} format, whose data files can hold deleted rows. "
        + hint
    )


def read_delta_frame(directory: Path, source: str) -> pl.DataFrame:
    """Return the current version of the Delta Lake table at `directory`, oldest file first."""
    try:
        from deltalake import DeltaTable
    except ModuleNotFoundError as error:
        raise DataError(
            f"{source} is a Delta Lake table, which needs {error.name}. Install reflectrec with "
            "its 'delta' extra, as in: pip install '.[delta]'"
        ) from None

    with convert_decoder_errors(source, DELTA_LAKE):
        delta_table = DeltaTable(directory.resolve())
        files = pl.DataFrame(delta_table.get_add_actions())
        row_counts = files["num_records"].fill_null(0).to_numpy()
        limits.check_row_count(int(row_counts.sum()), source)
        frame = pl.scan_delta(delta_table).collect()
    if row_counts.sum() != len(frame):  # deletion vectors, or files without statistics
        return frame
    # The scan lists the newest commit first, but among repeated pairs the last row wins.
    ranks = files["modification_time"].reverse().rank("ordinal").reverse().to_numpy()
    return frame[np.argsort(np.repeat(ranks, row_counts), kind="stable")]
