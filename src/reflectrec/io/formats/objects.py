"""Opens in-memory frames, arrays, sparse matrices and lists as tables."""

import math
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from reflectrec.data.frame_format import get_frame_library
from reflectrec.data.ids import get_id_type, normalize_id
from reflectrec.errors import DataError
from reflectrec.io.formats.arrow import convert_arrow_column
from reflectrec.io.scale_detection import count_finite_values, is_count_data
from reflectrec.io.source_table import SourceTable


def read_object_table(source: Any, is_wide: bool = False) -> SourceTable:
    table = _open_object(source, get_frame_library(source), is_wide)
    table.library = get_frame_library(source) or "polars"
    return table


def _open_object(source: Any, library: str | None, is_wide: bool) -> SourceTable:
    if library == "pandas":
        return _read_pandas_table(source, is_wide)
    if hasattr(source, "tocoo"):
        return _read_sparse_matrix(source)
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    elif isinstance(source, pl.Series):
        source = source.to_frame()
    elif library == "pyarrow" and not hasattr(source, "schema"):
        source = source.to_pylist()
    elif hasattr(source, "__arrow_c_stream__") and library != "polars":
        return _read_arrow_table(source)
    if isinstance(source, pl.DataFrame):
        return SourceTable("the table", "Polars frame", source.columns, source.to_series)
    names, columns = _extract_columns(source, is_wide)
    if len({len(column) for column in columns}) > 1:
        raise DataError(
            f"The columns differ in length: {', '.join(str(len(c)) for c in columns[:8])}. "
            "Expected one value per row in each."
        )
    return SourceTable(
        "the data", "Python values", names, cache(lambda index: _convert_to_series(columns[index]))
    )


def _read_arrow_table(source: Any) -> SourceTable:
    """Convert columns on request, so that the type of an unused column does not matter."""
    import pyarrow as pa

    arrow_table = pa.table(source)
    return SourceTable(
        "the table",
        "Arrow table",
        arrow_table.column_names,
        cache(lambda index: convert_arrow_column(arrow_table.column(index))),
        get_source_id_type=lambda index: get_id_type(arrow_table.column(index)),
    )


def _convert_to_series(values: Any) -> pl.Series:
    """Convert Python `values` to a series. Values of mixed types become text."""
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufMm":
        if values.dtype.kind in "Mm":
            return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
        return pl.Series(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
    cells = values.tolist() if isinstance(values, np.ndarray) else list(values)
    value_types = set(map(type, cells)) - {type(None)}
    if value_types <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if all(
        issubclass(value_type, Integral) and value_type is not bool for value_type in value_types
    ):
        if all(cell is None or abs(int(cell)) < 2**63 for cell in cells):
            return pl.Series(cells, dtype=pl.Int64)
    elif all(issubclass(value_type, float) for value_type in value_types):
        return pl.Series(cells, dtype=pl.Float64)
    if any(
        issubclass(value_type, list | tuple | set | dict | np.ndarray) for value_type in value_types
    ):
        return pl.Series(cells, dtype=pl.Object)
    return pl.Series([_convert_to_text(cell) for cell in cells], dtype=pl.String)


def _convert_to_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, Real) and not isinstance(cell, Integral) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return normalize_id(cell)


def _extract_columns(source: Any, is_wide: bool) -> tuple[list[str], list[Any]]:
    if isinstance(source, np.ndarray) and source.dtype.names:
        return list(source.dtype.names), [source[name] for name in source.dtype.names]
    if isinstance(source, np.ndarray) and source.ndim == 2:
        if is_wide:
            return ["", *map(str, range(source.shape[1]))], [np.arange(len(source)), *source.T]
        return [""] * source.shape[1], list(source.T)
    if isinstance(source, Mapping):
        if all(isinstance(value, Mapping) for value in source.values()):
            source = [
                (user, *entry) for user, ratings in source.items() for entry in ratings.items()
            ]
            return ["user", "item", "rating"], [
                [row[index] for row in source] for index in range(3)
            ]
        if all(map(_is_collection, source.values())):
            return [str(name) for name in source], list(source.values())
        source = [source]
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise DataError(
            f"Cannot read a table from a value of type {type(source).__name__}. Pass a path, a "
            "pandas, Polars or Arrow table, a SciPy sparse matrix, or a list of rows."
        )
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in source]
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return [str(key) for key in keys], [[row.get(key) for row in rows] for key in keys]
    rows = [tuple(row) if _is_collection(row) else (row,) for row in rows]
    for row_number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise DataError(f"Row {row_number} has {len(row)} values and row 1 has {len(rows[0])}.")
    columns = list(zip(*rows, strict=True)) or [(), ()]
    return [""] * len(columns), columns


def _is_collection(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _read_pandas_table(frame: Any, is_wide: bool) -> SourceTable:
    """Convert columns on request, because `pl.from_pandas` converts every column."""
    import pandas as pd

    frame = frame.to_frame() if frame.ndim == 1 else frame
    labels = [label[-1] if isinstance(label, tuple) else label for label in frame.columns]
    names = [_convert_to_text(label) or "" for label in labels]
    frame_index = frame.index
    index_levels = [
        level for level, name in enumerate(frame_index.names) if name and str(name) not in names
    ]
    starts_with_text = bool(names) and frame.dtypes.iloc[0].kind not in "biuf"
    is_row_number = frame_index.dtype.kind in "iu" and starts_with_text
    if not index_levels and (
        not is_row_number if is_wide else frame_index.nlevels > 1 and not any(frame_index.names)
    ):
        index_levels = list(range(frame_index.nlevels))
    if not is_wide and not all(frame_index.names[level] for level in index_levels):
        names = [""] * len(names)  # as from `stack`: roles are assigned by position
    names = [str(frame_index.names[level] or "") for level in index_levels] + names

    def get_cells(index_in_table: int) -> Any:
        column_index = index_in_table - len(index_levels)
        if column_index < 0:
            return frame_index.get_level_values(index_levels[index_in_table])
        return frame.iloc[:, column_index]

    @cache
    def read_column(index_in_table: int) -> pl.Series:
        cells = get_cells(index_in_table)
        if isinstance(cells.dtype, pd.ArrowDtype):
            return convert_arrow_column(cells.array.__arrow_array__())
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            cells = pd.DatetimeIndex(cells).tz_convert(None)
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biufMm":
            return _convert_to_series(cells.to_numpy())
        try:
            codes, distinct_values = pd.factorize(cells)
        except TypeError:  # cells that are lists
            return _convert_to_series(cells.to_list())
        values = _convert_to_series(distinct_values.tolist())
        if values.dtype == pl.Object:
            return _convert_to_series(cells.to_list())
        return values.gather(pl.Series(codes).replace(-1, None))

    def get_source_id_type(index_in_table: int) -> str | None:
        cells = get_cells(index_in_table)
        if isinstance(cells.dtype, pd.ArrowDtype):
            return get_id_type(cells)
        if cells.dtype.kind != "O" or read_column(index_in_table).dtype != pl.String:
            return None
        is_text = isinstance(cells.dtype, pd.StringDtype)
        return None if is_text else get_id_type(cells.dropna().unique())

    return SourceTable(
        "the table", "pandas frame", names, read_column, get_source_id_type=get_source_id_type
    )


def _read_sparse_matrix(matrix: Any) -> SourceTable:
    """Read row indices as users and column indices as items, with one row per stored entry.

    The column of values is named `weight` if they are counts, and otherwise `rating`.
    """
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(
            f"A sparse matrix must be users × items with real values; got shape={matrix.shape} and "
            f"dtype={matrix.dtype}."
        )
    entries = matrix.tocoo()
    is_boolean = entries.data.dtype == bool
    has_only_ones = is_boolean or (entries.data == 1).all()
    if has_only_ones and not is_boolean and not entries.has_canonical_format:
        summed_entries = entries.astype(np.float64).tocsr().tocoo()
        entries = summed_entries if summed_entries.nnz < entries.nnz else entries
    columns = [entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data]
    if is_boolean:
        columns = [column[entries.data] for column in columns]
    names = ["user", "item"]
    if not (columns[2] == 1).all():
        numbers, counts = np.unique(columns[2], return_counts=True)
        values, counts = count_finite_values(numbers.astype(np.float64), counts)
        is_counts = has_only_ones or (len(values) and is_count_data(values, counts))
        names.append("weight" if is_counts else "rating")
    return SourceTable(
        "the matrix",
        "SciPy matrix",
        names,
        lambda index: _convert_to_series(columns[index]),
        location_unit="entry",
        is_matrix=True,
    )
