"""Parses counts, quantities and durations such as 3, -1, 2,5, 1,234 and 1:02:03."""

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import PADDING
from reflectrec.io.ratings import AMBIGUOUS, MISSING_VALUE_TEXTS, UNREADABLE

_MAX_MAGNITUDE = 1e18  # so that float32 sums stay finite
_SECONDS_PATTERN = r"(?<seconds>\d+(?:[.,]\d+)?)"
_DURATION_PATTERNS = (
    # With the days that pandas and `timedelta` write.
    rf"^(?:(?<days>\d+) days?,? )?(?:(?<hours>\d+):)?(?<minutes>\d+):{_SECONDS_PATTERN}$",
    # ISO 8601, and 1h 2m 3s.
    r"^p?(?:(?<days>\d+) ?d)?[t ]?(?:(?<hours>\d+) ?h)? ?(?:(?<minutes>\d+) ?m(?:in)?)? ?"
    rf"(?:{_SECONDS_PATTERN} ?s(?:ec)?)?$",
)
_SECONDS_BY_UNIT = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def parse_weights(values: pl.Series) -> Array:
    """Return the distinct `values` as float32, or as NaN, `UNREADABLE` or `AMBIGUOUS`.

    A duration is converted to seconds.
    """
    if values.dtype in (pl.Duration, pl.Time):
        values = values.cast(pl.Duration("us")).cast(pl.Int64) / 1e6
    if values.dtype == pl.String:
        numbers, is_ambiguous = _parse_texts(values)
    elif values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64).to_numpy(writable=True)
        is_ambiguous = np.zeros(len(values), dtype=bool)
    else:
        return np.full(len(values), UNREADABLE, np.float32)
    numbers[np.abs(numbers) > _MAX_MAGNITUDE] = UNREADABLE
    numbers[is_ambiguous] = AMBIGUOUS
    return numbers.astype(np.float32)


def _parse_texts(values: pl.Series) -> tuple[Array, Array]:
    """Return the numbers, and the mask of those whose separator may group thousands or not."""
    texts = (
        values.fill_null("")
        .str.normalize("NFKC")
        .str.strip_chars(PADDING + "'")
        .str.to_lowercase()
        .str.replace("−", "-", literal=True)
        .str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-$1$2")  # accounting negatives
    )
    is_missing = texts.is_in(MISSING_VALUE_TEXTS | {"nat"})
    decimal_mark = _detect_decimal_mark(texts.filter(~is_missing))
    separators = " '’" + ("." if decimal_mark == "," else ",")
    is_grouped = texts.str.contains(rf"^{_build_grouped_pattern(separators)}(?:[.,]\d+)?$")
    digits = texts.str.replace_all(f"[{separators}]", "").zip_with(is_grouped, texts)
    numbers = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    for pattern in _DURATION_PATTERNS if (numbers.is_null() & ~is_missing).any() else ():
        numbers = numbers.fill_null(_parse_durations(texts, pattern))
    result = numbers.fill_nan(None).fill_null(UNREADABLE).to_numpy(writable=True)
    result[is_missing.to_numpy()] = np.nan
    return result, is_grouped.to_numpy() & (decimal_mark is None)


def _build_grouped_pattern(separators: str) -> str:
    # Indian notation has groups of two digits before the last group.
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{separators}]\d{{2,3}})*[{separators}]\d{{3}}"


def _detect_decimal_mark(texts: pl.Series) -> str | None:
    """Return "." or ",", or None if no value shows whether 1,234 is above a thousand."""
    is_undecided = texts.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    undecided, others = texts.filter(is_undecided), texts.filter(~is_undecided)
    for mark, other_mark in ".,", ",.":
        if others.str.contains(f"^{_build_grouped_pattern(other_mark)}$").any():
            return mark
    for mark in ".,":
        if others.str.contains(rf"^[-+]?[\d.,'’ ]*[{mark}]\d+$").any():
            return mark
    integers = others.cast(pl.Int64, strict=False).drop_nulls().abs()
    has_comma = undecided.str.contains(",", literal=True).any()
    if (integers >= 1000).any():  # written without a separator
        return "," if has_comma else "."
    if has_comma:
        return "." if len(integers) else None
    # Among 45 and 2, 1.200 is above a thousand: a decimal would be 1.2, or the 2 would be 2.000.
    is_grouped = (integers > 10).any() or (len(integers) and undecided.str.ends_with("0").any())
    return "," if is_grouped else "."


def _parse_durations(texts: pl.Series, pattern: str) -> pl.Series:
    """Return seconds, or null where `pattern` does not match."""
    parts = texts.str.extract_groups(pattern).struct.unnest()
    seconds = [
        pl.col(unit).str.replace(",", ".").cast(pl.Float64, strict=False) * factor
        for unit, factor in _SECONDS_BY_UNIT.items()
    ]
    has_part = pl.any_horizontal(pl.all().is_not_null())
    return parts.select(pl.when(has_part).then(pl.sum_horizontal(seconds))).to_series()
