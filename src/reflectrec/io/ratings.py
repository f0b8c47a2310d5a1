"""Parses ratings such as 4, 4,5, 4/5, 4 stars, ★★★★ and yes."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import PADDING

MISSING_VALUE_TEXTS = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "-", "--")
) | {"–", "—", "?", ".", "unrated", "not rated"}
# The pattern of a failed formula's value, in a workbook or in its CSV export.
SPREADSHEET_ERROR_PATTERN = (
    r"#(?:N/A|NAME\?|GETTING_DATA|(?:REF|DIV/0|VALUE|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT"
    r"|BUSY|UNKNOWN|PYTHON|ERROR)!)"
)
_BINARY_RATINGS = dict.fromkeys(("true", "yes", "y", "like", "liked", "up", "thumbs up", "👍"), 1.0)
_BINARY_RATINGS |= dict.fromkeys(
    ("false", "no", "n", "dislike", "disliked", "down", "thumbs down"), 0.0
)
_BINARY_RATINGS["👎"] = 0.0
_SENTIMENT_WORDS = frozenset(
    ("good", "bad", "great", "poor", "excellent", "awful", "terrible", "love", "hate", "ok")
) | {"positive", "negative", "neutral", "one", "two", "three", "four", "five", *_BINARY_RATINGS}
_RATING_PATTERN = re.compile(
    r"'?([-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?)\s*"
    r"(?:(?:/|out of|of)\s*([0-9]+))?\s*(?:stars?|points?|pts|%|[*★⭐]\ufe0f?)?"
)
_GROUPED_PATTERN = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_MAX_MAGNITUDE = 1e18  # so that sums of squares stay finite

# Sentinels for values that cannot be parsed. NaN means "not rated".
UNREADABLE, AMBIGUOUS = math.inf, -math.inf


def parse_ratings(values: pl.Series, missing_values: Sequence[float | str] = ()) -> Array:
    """Return the distinct `values` as float64, or as NaN, `UNREADABLE` or `AMBIGUOUS`."""
    missing_texts = {str(value).strip().lower() for value in missing_values}
    if values.dtype == pl.String:
        numbers = _parse_text_ratings(values.fill_null(""), MISSING_VALUE_TEXTS | missing_texts)
    elif values.dtype.is_numeric() or values.dtype == pl.Boolean:
        # Converted through text, a float32 3.7 equals the 3.7 of its CSV export.
        exact_values = values.cast(pl.String) if values.dtype == pl.Float32 else values
        numbers = exact_values.cast(pl.Float64).to_numpy(writable=True)
        numbers[np.abs(numbers) > _MAX_MAGNITUDE] = UNREADABLE
    else:
        numbers = np.full(len(values), UNREADABLE)
    for text in missing_texts:
        if math.isfinite(number := parse_rating(text)):
            numbers[numbers == number] = np.nan
    return numbers + 0.0  # converts -0.0 to 0.0


def parse_rating(text: str) -> float:
    """Parse one rating, without a column to resolve its notation."""
    text = _normalize_text(text)
    if text in MISSING_VALUE_TEXTS:
        return math.nan
    if re.fullmatch("[★⭐*]+(1⁄2)?☆*|☆+|1⁄2", text := text.replace("\ufe0f", "")):
        return sum(map(text.count, "★⭐*")) + 0.5 * ("⁄" in text)
    if half_match := re.fullmatch("([0-9]) ?1⁄2", text):
        return int(half_match[1]) + 0.5
    match = _RATING_PATTERN.fullmatch(text)
    number = float(match[1].replace(",", ".")) if match else UNREADABLE
    return number if abs(number) <= _MAX_MAGNITUDE else UNREADABLE


def is_quantity(cell: str) -> bool:
    """Return whether `cell` is a sentiment word, a rating in any notation, or an amount."""
    amount_pattern = r"[$€£¥]?\s?[-+]?\d[\d.,]*(\s?[$€£¥%]|\s\w{1,9}|\s-\s.*)?"
    text = _normalize_text(cell)
    return (
        text in _SENTIMENT_WORDS
        or math.isfinite(parse_rating(text))
        or bool(re.fullmatch(amount_pattern, text))
    )


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:100]).strip(PADDING).lower().replace("−", "-")


def _parse_text_ratings(values: pl.Series, missing_texts: frozenset[str]) -> Array:
    values = values.str.strip_chars(PADDING)
    numbers = values.cast(pl.Float64, strict=False).to_numpy(writable=True)
    unparsed_indices = np.flatnonzero(~(np.abs(numbers) <= _MAX_MAGNITUDE))
    texts = [_normalize_text(text) for text in values.gather(unparsed_indices)]
    numbers[unparsed_indices] = [
        math.nan if text in missing_texts else parse_rating(text) for text in texts
    ]
    if not np.isfinite(numbers).any():
        numbers[unparsed_indices] = [
            _BINARY_RATINGS.get(t, n) for t, n in zip(texts, numbers[unparsed_indices], strict=True)
        ]
    denominators = [match and match[2] for match in map(_RATING_PATTERN.fullmatch, texts)]
    for common_denominator, _ in Counter(filter(None, denominators)).most_common(1):
        is_different = [each not in (None, common_denominator) for each in denominators]
        numbers[unparsed_indices[is_different]] = AMBIGUOUS
    is_grouped = values.str.contains(f"^{_GROUPED_PATTERN}$")
    if is_grouped.any():
        for mark in ",.":
            has_mark = values.str.contains(mark, literal=True)
            magnitudes = np.abs(numbers[~is_grouped.to_numpy()])
            has_large_values = (magnitudes[np.isfinite(magnitudes)] > 10).any()
            is_decimal_mark = (has_mark & ~is_grouped).any() or not has_large_values
            if not is_decimal_mark:  # among 250 and 40, 1,000 may be a thousand
                numbers[(has_mark & is_grouped).to_numpy()] = AMBIGUOUS
    return numbers
