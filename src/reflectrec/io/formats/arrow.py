"""PyArrow columns to Polars series, including the types that Polars cannot import."""

from contextlib import suppress
from typing import Any

import polars as pl

from reflectrec.data.ids import MAX_DECIMAL_PRECISION, normalize_id


def convert_arrow_column(column: Any) -> pl.Series:
    """Convert a PyArrow array or chunked array. Unsupported nested types become `Object`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    dtype = column.type
    if isinstance(dtype, pa.BaseExtensionType):
        return convert_arrow_column(column.cast(dtype.storage_type))
    if pa.types.is_run_end_encoded(dtype):
        return convert_arrow_column(pc.run_end_decode(column))
    if pa.types.is_dictionary(dtype) and not str(dtype.value_type).endswith("string"):
        return convert_arrow_column(column.cast(dtype.value_type))
    if pa.types.is_nested(dtype) or pa.types.is_interval(dtype):
        if "decimal256" not in str(dtype):  # on which Polars panics
            with suppress(pl.exceptions.PolarsError):
                return pl.Series(column)
        return pl.Series(column.to_pylist(), dtype=pl.Object)
    if pa.types.is_decimal256(dtype):
        if dtype.precision > MAX_DECIMAL_PRECISION:
            texts = [None if value is None else normalize_id(value) for value in column.to_pylist()]
            return pl.Series(texts, dtype=pl.String)
        column = column.cast(pa.decimal128(dtype.precision, dtype.scale))
    elif pa.types.is_timestamp(dtype) and dtype.tz:  # Polars rejects offsets such as +05:30
        column = column.cast(pa.timestamp(dtype.unit, "UTC"))
    return pl.Series(column)
