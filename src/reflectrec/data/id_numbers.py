"""IDs that are whole numbers, which tools also write as 42.0, 1e+05 or 1,050."""

from decimal import Decimal

import polars as pl

_INTEGER_PATTERN = r"-?(?:0|[1-9][0-9]*)(?:\.0+)?"
_EXPONENT_PATTERN = r"[1-9](?:\.[0-9]+)?[eE]\+[0-9]{2}|0\.0+[eE]\+00"
_GROUPED_PATTERN = r"[1-9][0-9]{0,2}(?:[,. ][0-9]{3})+"
# A necessary condition for `convert_whole_numbers` to change a text. For `re` and Polars.
CONVERTIBLE_PATTERN = r"^-?\d+[., eE][\d., eE+]*\d$|^[０-９]"


def convert_whole_numbers(texts: pl.Series, is_grouped: bool = True) -> pl.Series:
    """Return each of `texts` in plain digits, or null where it is not a whole number.

    With `is_grouped`, a separator before three digits groups thousands, so 1.000 is 1000.
    """
    text = pl.first().str.normalize("NFKC")
    digits = (
        pl.when(text.str.contains(f"^{_GROUPED_PATTERN}$") & is_grouped)
        .then(text.str.replace_all(r"[,. ]", ""))
        .when(text.str.contains(f"^(?:{_INTEGER_PATTERN}|{_EXPONENT_PATTERN})$"))
        .then(text.str.replace(r"\.0+$", ""))
    )
    converted = texts.to_frame().select(digits).to_series()
    if not len(indices := converted.str.contains("+", literal=True).arg_true()):
        return converted
    numbers = map(Decimal, converted.gather(indices))
    integers = [str(int(number)) if number == number.to_integral() else None for number in numbers]
    return converted.scatter(indices, pl.Series(integers, dtype=pl.String))


def normalize_number_column(texts: pl.Series) -> pl.Series:
    """Return `texts` in plain digits if all of them are whole numbers, and otherwise unchanged."""
    if not texts.str.contains(r"[^0-9]").any() or not texts.str.contains(r"^[-\d]").all():
        return texts
    is_short = texts.str.contains(r"^\d{1,3}$")
    is_grouped = texts.str.normalize("NFKC").str.contains(f"^{_GROUPED_PATTERN}$")
    if is_short.any() and (is_short | is_grouped).all():
        return convert_whole_numbers(texts).fill_null(texts)
    converted = convert_whole_numbers(texts, is_grouped=False)
    return converted if converted.null_count() == texts.null_count() else texts


def find_rounded_ids(texts: pl.Series) -> pl.Series:
    """Return which `texts` are long numbers that a spreadsheet rounded, such as 9.78032E+12."""
    return texts.str.contains(r"^[1-9][.,][0-9]{1,9}E\+(?:1[1-9]|[2-9][0-9])$")
