"""A dictionary-encoded column: its distinct values, and a code for each row.

The cost of cleaning it depends on the number of distinct values, not on the number of rows.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from reflectrec.arrays import Array, compact_codes, factorize_keys, lookup_codes
from reflectrec.data.ids import normalize_ids
from reflectrec.io.missing_ids import find_missing_ids

_BLOCK_SIZE = 2**16  # NumPy converts indices to int64; one block of them fits in the CPU cache
_MAX_CATEGORICAL_ROWS = 100_000  # above it, a cast to `Categorical` is slow if many values differ


@dataclass(frozen=True)
class DictionaryColumn:
    codes: Array  # int32
    values: pl.Series  # each occurs in some row; null stands for a missing value

    @classmethod
    def from_series(cls, column: pl.Series) -> DictionaryColumn:
        if column.dtype == pl.Null:
            column = column.cast(pl.String)
        if column.dtype == pl.String and len(column) > _MAX_CATEGORICAL_ROWS:
            # With a random seed, two of n texts have the same hash with probability n² / 2⁶⁵.
            return cls._from_sparse_keys(column, column.hash(secrets.randbits(63)))
        if column.dtype == pl.String:
            column = column.cast(create_categorical_type())
        elif isinstance(column.dtype, pl.Decimal):
            return cls.from_series(normalize_ids(column))
        if isinstance(column.dtype, pl.Categorical) and not column.has_nulls():
            categories = column.dtype.categories
            if (
                categories.namespace() == __name__
                and not (category_values := categories.to_series()).has_nulls()
            ):
                return cls(_to_writable_codes(column.to_physical()), category_values)
        keys = column.to_physical()
        if keys.dtype.is_integer() and keys.null_count() < len(keys):
            low, high = int(keys.min()), int(keys.max())  # type: ignore[arg-type]
            if low >= 0 and high < min(4 * len(keys) + 2**16, 2**31 - 1):
                return cls._from_dense_keys(column, high + 1)
            if column.dtype.is_integer() and not column.has_nulls() and max(-low, high) < 2**63:
                return cls._from_sparse_keys(column, column.cast(pl.Int64))
        values = column.unique()
        distinct_keys = values.to_physical()
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            values = values.cast(pl.String)
        codes = pl.int_range(len(distinct_keys), dtype=pl.Int32, eager=True)
        row_codes = keys.replace_strict(distinct_keys, codes, return_dtype=pl.Int32)
        return cls(_to_writable_codes(row_codes), values)

    @classmethod
    def _from_dense_keys(cls, column: pl.Series, null_key: int) -> DictionaryColumn:
        """Encode without hashing a `column` whose physical values are in `range(null_key)`."""
        keys = column.to_physical()
        row_keys = _to_writable_codes(keys.cast(pl.Int32).fill_null(null_key))
        codes, distinct_keys = compact_codes(row_keys, null_key + keys.has_nulls())
        values = pl.Series(column.name, distinct_keys).replace(null_key, None).cast(keys.dtype)
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            return cls(codes, values.cat.to(column.dtype).cast(pl.String))
        return cls(codes, values.cast(column.dtype))

    @classmethod
    def _from_sparse_keys(cls, column: pl.Series, keys: pl.Series) -> DictionaryColumn:
        codes, rows = factorize_keys(keys.to_numpy())
        return cls(codes, column.gather(rows))

    @cached_property
    def ids(self) -> pl.Series:
        """The `values` as normalized IDs."""
        return normalize_ids(self.values)

    @cached_property
    def counts(self) -> Array:
        """The number of rows with each value."""
        block_size = max(_BLOCK_SIZE, len(self.values))
        counts = np.zeros(len(self.values), dtype=np.int64)
        for start in range(0, len(self.codes), block_size):
            counts += np.bincount(self.codes[start : start + block_size], minlength=len(counts))
        return counts

    def expand_to_rows(self, per_value: Array) -> Array:
        """Return `per_value[code]` for each row."""
        return lookup_codes(per_value, self.codes)

    def find_rows(self, value_mask: pl.Series | Array) -> Array:
        """Return the indices of the rows whose value is true in `value_mask`."""
        if isinstance(value_mask, pl.Series):
            value_mask = value_mask.fill_null(False).to_numpy()
        if not value_mask.any():
            return np.zeros(0, dtype=np.int64)
        return np.flatnonzero(self.expand_to_rows(value_mask))

    def find_empty_values(self) -> pl.Series:
        """Return which `values` are null, NaN or only padding."""
        return (
            self.ids.is_null() if self.values.dtype == pl.String else find_missing_ids(self.values)
        )

    def get_value(self, row: int) -> object:
        return self.values[int(self.codes[row])]

    def clear_rows(self, rows: Array) -> DictionaryColumn:
        """Return this column with a missing value in `rows`."""
        codes = self.codes.copy()
        codes[rows] = len(self.values)
        return DictionaryColumn(codes, self.values.extend_constant(None, 1)).select_rows(
            slice(None)
        )

    def select_rows(self, rows: Array | slice) -> DictionaryColumn:
        codes, value_indices = compact_codes(self.codes[rows], len(self.values))
        return DictionaryColumn(codes, self.values.gather(value_indices))


def encode_columns(columns: list[pl.Series]) -> list[DictionaryColumn]:
    """Return `DictionaryColumn.from_series` of each of `columns`, in parallel if they are long."""
    if all(len(column) <= _MAX_CATEGORICAL_ROWS for column in columns):
        return list(map(DictionaryColumn.from_series, columns))
    with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
        return list(executor.map(DictionaryColumn.from_series, columns))


def _to_writable_codes(codes: pl.Series) -> Array:
    """Return `codes` as an unshared int32 array, with at most one copy."""
    codes = codes if codes.dtype == pl.UInt32 else codes.cast(pl.Int32)
    return codes.to_numpy(writable=True).view(np.int32)


def create_categorical_type() -> pl.Categorical:
    """Return a new type for one column, whose categories are exactly that column's values."""
    return pl.Categorical(pl.Categories.random(namespace=__name__))
