"""Parses timestamps and dates in any common notation to epoch microseconds."""

import re
from collections.abc import Callable

import polars as pl

from reflectrec.data.ids import PADDING
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.io.ratings import MISSING_VALUE_TEXTS

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH_PATTERN = rf"(?:{_MONTHS.replace(' ', '|')})[a-z]*"
_DATE_PART_PATTERN = rf"(?:\d{{1,4}}(?:st|nd|rd|th)?|(?i:{_MONTH_PATTERN}))"
CLOCK_PATTERN = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?i:\s*[ap]m)?"
DATE_PATTERN = (
    rf"(?:[A-Za-z]{{3,9}},? )?{_DATE_PART_PATTERN}[-/. ]{_DATE_PART_PATTERN}(?:[-/. ]|, )\d{{1,4}}"
    rf"(?:,?[ T]{CLOCK_PATTERN}.*)?"
)
_CLOCK_FIELDS_PATTERN = (
    r"t?(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?\s*(?<half>[ap]m)?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?"
)
_GROUPED_PATTERN = r"\d{1,3}(?:[,.\s]\d{3}){2,}"
_ISO_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d(?P<separator>[T ])\d\d:\d\d"
    r"(?P<seconds>:\d\d(?P<fraction>\.(?:\d{3}){1,3})?)?"
    r"(?P<zone>Z| UTC| ?[-+]\d\d(?::?\d\d)?|)"
)
_ISO_FORMATS = (
    "%Y-%m-%d",
    *(f"%Y-%m-%d{t}%H:%M:%S%.f{zone}" for t in " T" for zone in ("", "Z", " UTC", "%:z")),
)
_MAX_EPOCH_SECONDS = 10**11  # the year 5138; as milliseconds, 1973
_EPOCH_SERIAL_NUMBER = 25_569  # 1970-01-01 as a spreadsheet serial number

# Takes the order, "dmy" or "mdy", that a column's dates show, or None if they fit both, and a date
# whose meaning depends on the order. Returns the order to use.
type DateOrderChooser = Callable[[str | None, str], str]
type ColumnParser = Callable[[pl.Expr], pl.Expr]


def is_time(cell: str) -> bool:
    """Return whether `cell` is a date, or an epoch time from 1989 to 2039 in any unit."""
    epoch_pattern = (
        r"(?:[6-9]\d{8}|1\d{9}|2[01]\d{8})(?:\d{3}){0,3}(?:\.\d+)?|(?:19|20)\d\d[01]\d[0-3]\d"
    )
    digits = re.sub(r"\D", "", cell) if re.fullmatch(_GROUPED_PATTERN, cell) else cell
    return bool(re.fullmatch(epoch_pattern, digits) or re.fullmatch(DATE_PATTERN, cell))


def convert_epoch_integers(values: pl.Series) -> pl.Series | None:
    """Return `values` as datetimes if they are integer epoch times of one unit, or else None."""
    if not values.dtype.is_integer() or values.null_count() == len(values):
        return None
    low, high = int(values.min()), int(values.max())  # type: ignore[arg-type]
    if low > -_MAX_EPOCH_SECONDS and 10**8 < high < _MAX_EPOCH_SECONDS:
        return (values.cast(pl.Int64) * MICROSECONDS_PER_SECOND).cast(pl.Datetime("us"))
    # Above 10**13, a number may be a date and time such as 20240131180500.
    for unit, start, stop in ("ms", 10**11, 10**13), ("us", 10**14, 10**17), ("ns", 10**17, 2**63):
        if start <= low and high < stop:
            return values.cast(pl.Datetime(unit)).cast(pl.Datetime("us"))  # type: ignore[arg-type]
    return None


def build_iso_parser(cells: list[str], strict: bool) -> ColumnParser | None:
    """Return a parser to UTC for the ISO 8601 format that `cells` begin with.

    Polars parses a format without `%.f` and `%z` several times as fast. With `strict`, text in
    another format is an error instead of null.
    """
    if not (match := _ISO_PATTERN.fullmatch(next(filter(None, cells), ""))):
        return None
    time_format, zone = f"%Y-%m-%d{match['separator']}%H:%M", match["zone"]
    time_format += ":%S" * bool(match["seconds"])
    if fraction := match["fraction"]:
        time_format += f".%{len(fraction) - 1}f"
    if zone in ("", "Z", " UTC"):
        return lambda texts: texts.str.to_datetime(
            time_format + zone, time_unit="us", strict=strict, cache=False
        ).dt.replace_time_zone(None)
    offsets = _list_zone_offsets(zone)
    shifts = pl.Series(list(offsets.values())).cast(pl.Duration("us"))

    def parse_with_offset(texts: pl.Expr) -> pl.Expr:
        local_times = texts.str.head(match.start("zone")).str.to_datetime(
            time_format, time_unit="us", strict=strict, cache=False
        )
        zones = texts.str.slice(match.start("zone")).cast(pl.Enum(list(offsets)), strict=strict)
        return local_times - pl.lit(shifts).gather(zones.to_physical())

    return parse_with_offset


def _list_zone_offsets(example: str) -> dict[str, int]:
    """Return the microseconds of each common UTC offset, by its text in the form of `example`."""
    prefix, suffix = re.split(r"[-+]\d\d", example)
    minute_texts = {0: ""} if not suffix else {n: f"{suffix[:-2]}{n:02}" for n in (0, 30, 45)}
    return {
        f"{prefix}{sign}{hours:02}{text}": factor * (60 * hours + minutes) * 60_000_000
        for sign, factor in (("+", 1), ("-", -1))
        for hours in range(15)
        for minutes, text in minute_texts.items()
    }


def find_missing_times(values: pl.Series) -> pl.Series:
    if values.dtype != pl.String:
        return (values.fill_nan(None) if values.dtype.is_float() else values).is_null()
    texts = values.fill_null("").str.strip_chars(PADDING).str.to_lowercase()
    return texts.is_in([*MISSING_VALUE_TEXTS, "nat", "0000-00-00", "0000-00-00 00:00:00"])


def parse_times(values: pl.Series, choose_date_order: DateOrderChooser) -> pl.Series:
    """Return `values` as epoch microseconds in UTC, with null for an invalid time."""
    if values.dtype in (pl.Date, pl.Datetime):
        return values.dt.epoch("us")
    if values.dtype.is_numeric():
        return _parse_numeric_times(values.cast(pl.Float64))
    if values.dtype != pl.String:
        return pl.repeat(None, len(values), dtype=pl.Int64, eager=True)
    if iso_parser := build_iso_parser(values.head(20).fill_null("").to_list(), strict=False):
        times = values.to_frame().select(iso_parser(pl.first()).dt.epoch("us")).to_series()
    else:
        times = pl.repeat(None, len(values), dtype=pl.Int64, eager=True)
    parsers: list[Callable[[pl.Series], pl.Series]] = [
        lambda unparsed: _parse_numeric_times(unparsed.cast(pl.Float64, strict=False)),
        _parse_iso_times,
        lambda unparsed: _parse_numeric_times(_parse_formatted_numbers(unparsed)),
        lambda unparsed: _parse_dates(unparsed, choose_date_order),
    ]
    for parser in parsers:
        if len(unparsed_indices := (times.is_null() & values.is_not_null()).arg_true()):
            texts = values.gather(unparsed_indices).str.strip_chars(PADDING)
            times = times.scatter(unparsed_indices, parser(texts))
    return times


def _parse_iso_times(texts: pl.Series) -> pl.Series:
    """Parse `texts` in the ISO 8601 format that most of the first 20 have."""
    # Polars would parse the 31 of 31-01-24 as a year.
    texts = texts.zip_with(texts.str.contains(r"^[0-9]{4}-"), texts.clear(len(texts)))

    def parse_with_format(values: pl.Series, time_format: str) -> pl.Series:
        return values.str.to_datetime(
            time_format, time_unit="us", strict=False, cache=False
        ).dt.epoch("us")

    return parse_with_format(
        texts,
        max(
            _ISO_FORMATS, key=lambda time_format: parse_with_format(texts[:20], time_format).count()
        ),
    )


def _parse_formatted_numbers(texts: pl.Series) -> pl.Series:
    """Parse numbers with thousands separators or a decimal comma."""
    is_grouped = texts.str.contains(f"^{_GROUPED_PATTERN}$")
    digits = texts.str.replace_all(r"\D", "").zip_with(is_grouped, texts.str.replace(",", "."))
    return digits.cast(pl.Float64, strict=False)


def _parse_numeric_times(numbers: pl.Series) -> pl.Series:
    numbers = numbers.fill_nan(None)
    if numbers.null_count() == len(numbers):
        return numbers.cast(pl.Int64)
    for time_format, magnitude in ("%Y%m%d", 1e7), ("%Y%m%d%H%M%S", 1e13):
        if numbers.is_between(1.9 * magnitude, 2.11 * magnitude).all():
            digits = numbers.cast(pl.Int64).cast(pl.String)
            dates = digits.str.to_datetime(time_format, time_unit="us", strict=False)
            if 2 * (dates.null_count() - numbers.null_count()) < numbers.count():
                return dates.dt.epoch("us")
    number = pl.first()
    if numbers.is_between(_EPOCH_SERIAL_NUMBER, 60_000).all():
        microseconds = ((number - _EPOCH_SERIAL_NUMBER) * 86_400).round() * MICROSECONDS_PER_SECOND
    else:
        microseconds = number / 1000
        for exponent in 2, 1, 0:  # microseconds, milliseconds, seconds
            is_in_range = number.abs() < float(_MAX_EPOCH_SECONDS * 1000**exponent)
            microseconds = (
                pl.when(is_in_range)
                .then(number * (MICROSECONDS_PER_SECOND / 1000**exponent))
                .otherwise(microseconds)
            )
    return numbers.to_frame().select(microseconds.round().cast(pl.Int64, strict=False)).to_series()


def _parse_dates(texts: pl.Series, choose_date_order: DateOrderChooser) -> pl.Series:
    text = pl.col("text").str.normalize("NFKC").str.to_lowercase()
    weekday = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s*"
    date = (
        text.str.replace(weekday, "")
        .str.replace(_CLOCK_FIELDS_PATTERN, " ")
        .str.replace(" at ", " ")
    )
    part, separator = rf"(\d{{1,4}}|{_MONTH_PATTERN})(?:st|nd|rd|th)?", r"[-/.,\s年月日]"
    frame = texts.to_frame("text").select(
        "text",
        date.str.extract_groups(
            rf"^\s*{part}{separator}+{part}{separator}+{part}{separator}*$"
        ).struct.unnest(),
        clock=text.str.extract_groups(_CLOCK_FIELDS_PATTERN),
    )
    first, second, third = (pl.col(name) for name in "123")
    is_year_first, month_name_pattern = first.str.contains(r"^\d{4}$"), r"^[a-z]"
    candidates = frame.select(
        "text",
        unambiguous=pl.when(is_year_first)
        .then(_build_date(first, second, third))
        .when(first.str.contains(month_name_pattern))
        .then(_build_date(third, first, second))
        .when(second.str.contains(month_name_pattern))
        .then(_build_date(third, second, first)),
        dmy=pl.when(~is_year_first).then(_build_date(third, second, first)),
        mdy=pl.when(~is_year_first).then(_build_date(third, first, second)),
        clock=_build_time_of_day(pl.col("clock").struct),
    )
    order, ambiguous = "mdy", candidates.filter(pl.col("unambiguous").is_null())
    if len(conflicting := ambiguous.filter(pl.col("dmy").ne_missing(pl.col("mdy")))):
        count_difference = ambiguous["dmy"].count() - ambiguous["mdy"].count()
        detected_order = "dmy" if count_difference > 0 else "mdy" if count_difference < 0 else None
        order = choose_date_order(detected_order, conflicting["text"][0])
    return candidates.select(pl.coalesce("unambiguous", order) + pl.col("clock")).to_series()


def _build_date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    numbers = {name: str(number) for number, name in enumerate(_MONTHS.split(), 1)}
    century = pl.when(year < "69").then(pl.lit("20")).otherwise(pl.lit("19"))
    year = pl.when(year.str.len_bytes() == 2).then(century + year).otherwise(year)
    iso = pl.concat_str(year, month.str.head(3).replace(numbers), day, separator="-")
    complete_date = pl.when(iso.str.contains(r"^\d{4}-")).then(iso)
    return complete_date.str.to_date("%Y-%m-%d", strict=False).dt.epoch("us")


def _build_time_of_day(parts: pl.expr.struct.ExprStructNameSpace) -> pl.Expr:
    """Return microseconds since midnight in UTC, or null for an invalid time of day."""

    def parse_field(name: str) -> pl.Expr:
        return parts[name].str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    hour, meridiem = parse_field("hour"), parts["half"]
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    offset = (parse_field("hours") * 60 + parse_field("minutes")) * (
        1 - 2 * parts["sign"].eq_missing("-")
    )
    seconds = (hour * 60 + parse_field("minute") - offset) * 60 + parse_field("second")
    is_valid = (
        (parse_field("hour") <= 24) & (parse_field("minute") < 60) & (parse_field("second") < 61)
    )
    return pl.when(is_valid).then((seconds * MICROSECONDS_PER_SECOND).round().cast(pl.Int64))
