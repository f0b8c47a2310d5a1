"""Gathers from a Polars series with low overhead for short results."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array

# Up to this length, Python's lists and dicts are faster than the fixed cost of a Polars call.
MAX_PYTHON_PATH_LENGTH = 500


class SeriesLookup:
    def __init__(self, series: pl.Series) -> None:
        # The constructor is faster with the class than with an instance of it.
        self.series, self.dtype = series, pl.String if series.dtype == pl.String else series.dtype

    def gather_values(self, name: str, indices: Array) -> pl.Series:
        """Return the values at `indices` as a series called `name`. Index -1 gives null."""
        if len(indices) <= MAX_PYTHON_PATH_LENGTH:
            values = self.values_and_null
            return pl.Series(name, [values[index] for index in indices.tolist()], self.dtype)
        result = self.series.gather(indices).alias(name)
        if indices.min() < 0:
            return result.zip_with(pl.Series(indices >= 0), result.clear(len(result)))
        return result

    @cached_property
    def values_and_null(self) -> list[Any]:
        return [*self.series.to_list(), None]


def find_non_null_rows(series: pl.Series) -> Array:
    return np.flatnonzero(series.is_not_null().to_numpy())


def find_shared_keys(keys: pl.Series, other_keys: pl.Series) -> Array:
    """Return which of the few `keys` are among the many `other_keys`, which are not hashed."""
    shared_keys = other_keys.filter(other_keys.is_in(keys.implode()))
    return keys.is_in(shared_keys.implode()).to_numpy()
