"""Finds the cells of an ID column that hold no ID."""

import polars as pl

from reflectrec.data.ids import normalize_ids
from reflectrec.data.vocabulary import Vocabulary

# What databases, data frames and analytics tools export for a missing value.
_PLACEHOLDERS = "NULL", "null", "\\N", "NaN", "nan", "<NA>", "(not set)", "(null)", "undefined"
# These can be initials or names, except among numeric IDs.
_NUMERIC_PLACEHOLDERS = "NA", "N/A", "n/a", "None", "none", "Null", "-"


def find_missing_ids(values: pl.Series, vocabulary: Vocabulary | None = None) -> pl.Series:
    """Return which `values` are empty, or are a placeholder such as NULL not in `vocabulary`."""
    if values.dtype != pl.String:
        return (values.fill_nan(None) if values.dtype.is_float() else values).is_null()
    texts = normalize_ids(values).fill_null("")
    is_empty, is_placeholder = texts == "", texts.is_in(_PLACEHOLDERS)
    if (is_word := texts.is_in(_NUMERIC_PLACEHOLDERS)).any():
        others = texts.filter(~(is_empty | is_placeholder | is_word))
        if len(others) and not others.cast(pl.Float64, strict=False).has_nulls():
            is_placeholder |= is_word
    if vocabulary is not None and is_placeholder.any():
        is_placeholder &= pl.Series(~vocabulary.contains(texts))
    return is_empty | is_placeholder
