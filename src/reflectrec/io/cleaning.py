"""Validates and normalizes the ID, rating and time columns of a `RowValidator`."""

import numpy as np
import polars as pl

from reflectrec.arrays import Array, lookup_codes
from reflectrec.data import ids
from reflectrec.data.id_numbers import find_rounded_ids, normalize_number_column
from reflectrec.data.ids import MAX_ID_BYTES
from reflectrec.data.schema import ReadContext
from reflectrec.errors import DataError
from reflectrec.io import scale_detection, timestamps
from reflectrec.io.dictionary_column import DictionaryColumn
from reflectrec.io.formulas import unescape_formulas
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import AMBIGUOUS, UNREADABLE, parse_ratings
from reflectrec.io.row_validation import RowValidator
from reflectrec.io.source_table import format_value


def resolve_distinct_ids(validator: RowValidator, role: str, context: ReadContext) -> pl.Series:
    """Return the normalized ID of each distinct value in the column of `role`.

    An ID that the vocabulary in `context` contains as written is not changed.
    """
    source_ids = validator.encoded_columns[role].ids
    texts = unescape_formulas(source_ids) if validator.table.is_escaped else source_ids
    if (vocabulary := context.vocabularies.get(role)) is None:
        return normalize_number_column(texts) if validator.table.is_text else texts
    if texts is not source_ids:
        texts = source_ids.zip_with(pl.Series(vocabulary.contains(source_ids)), texts)
    return vocabulary.resolve(texts)


def check_ids(validator: RowValidator, role: str, context: ReadContext) -> None:
    values = validator.encoded_columns[role].values
    if values.dtype not in (pl.String, pl.Binary):
        return
    texts = validator.encoded_columns[role].ids
    length_description = f"the {role} {{}} is longer than {MAX_ID_BYTES} bytes, the limit for an ID"
    validator.mark_invalid_values(role, texts.str.len_bytes() > MAX_ID_BYTES, length_description)
    if validator.table.is_text:
        rounding_description = f"the {role} {{}} is a long number that a spreadsheet has rounded"
        is_rounded = find_rounded_ids(texts)
        if role in context.vocabularies and is_rounded.any():
            is_rounded &= pl.Series(~context.vocabularies[role].contains(texts))
        validator.mark_invalid_values(
            role, is_rounded, rounding_description, "Export the column as text"
        )
        # Two unmatched quotes merge all lines between them into one cell.
        spans_rows = texts.str.contains(r"[,;\t|][^\n]*\n[^\n]*[,;\t|]")
        validator.mark_invalid_values(
            role, spans_rows, f"the {role} {{}} spans rows because of a stray quote"
        )


def drop_ignored_users(validator: RowValidator, options: ReadOptions, context: ReadContext) -> None:
    """Drop the rows whose user, as written or as normalized, is in `options.ignore_user`."""
    column = validator.encoded_columns["user"]
    ignored_ids = ids.normalize_ids(options.ignore_user).implode()
    is_ignored = resolve_distinct_ids(validator, "user", context).is_in(ignored_ids)
    is_ignored |= column.ids.is_in(ignored_ids)
    validator.drop_rows(column.find_rows(is_ignored), "rows of ignored users")
    if not is_ignored.any() and not context.vocabularies:
        validator.notes.append("`ignore_user` matched no user.")


def encode_ids(validator: RowValidator, role: str, context: ReadContext) -> tuple[Array, pl.Series]:
    """Return each row's index into the sorted distinct IDs of `role`, and those IDs.

    A missing ID has the index -1. The indices overwrite the column's codes, so the column is
    removed from `validator`.
    """
    texts = resolve_distinct_ids(validator, role, context)
    column = validator.encoded_columns.pop(role)
    values = column.values
    if (
        values.dtype.is_integer()
        and not values.has_nulls()
        and values.is_sorted()
        and values[0] >= 0
    ):
        return column.codes, texts  # already in the order of `rank_ids`
    indices, distinct_ids = ids.rank_ids(texts)
    if merged_count := texts.count() - len(distinct_ids):
        validator.notes.append(
            f"{merged_count:,} {role} IDs differed from another only in spacing or form."
        )
    if role != "basket" and values.dtype == pl.String and distinct_ids.str.contains("[^0-9]").any():
        _report_near_duplicates(validator, role, distinct_ids)
    codes = column.codes
    return lookup_codes(indices, codes, out=codes), distinct_ids


def check_ratings(validator: RowValidator, options: ReadOptions) -> None:
    numbers = parse_ratings(validator.encoded_columns["rating"].values, options.missing_rating)
    hint = "Correct it, or add it to `missing_rating` if it means not rated"
    validator.mark_invalid_values(
        "rating", numbers == UNREADABLE, "the rating {} is not a number", hint
    )
    description = "the rating {} is ambiguous, given the other ratings"
    validator.mark_invalid_values(
        "rating", numbers == AMBIGUOUS, description, "Write it as a plain number"
    )


def check_scale(validator: RowValidator, options: ReadOptions, inferred_index: int | None) -> None:
    """Mark the ratings outside the declared or detected scale.

    `inferred_index` is the index of the rating column if only its values identified it.
    """
    column = validator.encoded_columns["rating"]
    numbers = parse_ratings(column.values, options.missing_rating)
    values, counts = scale_detection.count_finite_values(numbers, column.counts)
    if not len(values):
        return
    if options.scale:
        low, high = options.scale
        description = f"the rating {{}} is outside the scale, {low:g} to {high:g}"
        hint = (
            "Correct it, or train with a wider `scale` if it is a rating, or add it to "
            "`missing_rating` if it means not rated"
        )
    else:
        inliers = scale_detection.select_inliers(values, counts)
        low, high = inliers[0][[0, -1]]
        if inferred_index is not None and not scale_detection.is_scale(*inliers):
            position = inferred_index + 1
            raise DataError(
                f"{validator.table.source} has no header, and column {position} ranges from "
                f"{values[0]:g} to {values[-1]:g} unlike a rating scale: it may hold counts or "
                f"prices. Use `rating_col={position}` if they are ratings, `weight_col={position}` "
                "if they are counts, or else `implicit=True`."
            )
        description = (
            f"the rating {{}} is far from the others, which range from {low:g} to {high:g}"
        )
        hint = (
            "Correct it, or add it to `missing_rating` if it means not rated, or set `scale` if it "
            "is a rating, or select the column with `weight_col` if these are counts"
        )
        if values[0] == 0 and len(values) > 4 and counts[0] > counts.sum() / 3:
            validator.notes.append(
                "0 is read as a rating. If it means not rated, use `missing_rating=0`."
            )
    validator.mark_invalid_values(
        "rating", np.isfinite(numbers) & ((numbers < low) | (numbers > high)), description, hint
    )


def check_times(validator: RowValidator, options: ReadOptions, context: ReadContext) -> str | None:
    """Mark invalid times, and set `validator.times` to datetimes.

    Return the date order, "dmy" or "mdy", if `options` or the dates determine one.
    """
    date_order: str | None = options.date_order
    if validator.times is not None:
        if (datetimes := timestamps.convert_epoch_integers(validator.times)) is not None:
            validator.times = datetimes
        if validator.times.dtype == pl.Datetime("us"):
            return date_order
    column = _pop_datetime_column(validator) if "time" in validator.encoded_columns else None
    values = validator.times if column is None else column.values
    if values is None:
        return date_order

    def choose_date_order(detected_order: str | None, example: str) -> str:
        nonlocal date_order
        if date_order := date_order or detected_order or context.schema.date_order:
            return date_order
        raise DataError(
            f"{validator.table.source} has dates such as {format_value(example)}, which do not "
            "show whether the day or the month comes first. Use `date_order='dmy'`, "
            "`date_order='mdy'` or `time_col='none'`."
        )

    epoch_times = timestamps.parse_times(values, choose_date_order)
    is_invalid = epoch_times.is_null()
    if len(indices := is_invalid.arg_true()):
        is_invalid.scatter(indices, ~timestamps.find_missing_times(values.gather(indices)))

    def describe_row(row: int) -> str:
        value = values[int(row)] if column is None else column.get_value(row)
        return f"the time {format_value(value)} is not a timestamp or a date like the others"

    validator.mark_invalid_rows(
        is_invalid.arg_true().to_numpy() if column is None else column.find_rows(is_invalid),
        describe_row,
        "Correct it, or ignore times with `time_col='none'`",
    )
    row_times = epoch_times if column is None else epoch_times.gather(column.codes)
    validator.times = row_times.cast(pl.Datetime("us"))
    return date_order


def fill_timestamps(validator: RowValidator, strategy: str = "min") -> Array | None:
    """Return the checked times as epoch microseconds. A missing one gets the "min" or "max"."""
    column = validator.times
    if column is None or column.null_count() == len(column):
        return None
    epoch_times = column.cast(pl.Int64)
    if missing_count := epoch_times.null_count():
        validator.notes.append(f"{missing_count:,} rows have no time, and count as the earliest.")
        fill_value = epoch_times.min() if strategy == "min" else epoch_times.max()
        epoch_times = epoch_times.fill_null(fill_value)
    return epoch_times.to_numpy(writable=True)


def _report_near_duplicates(validator: RowValidator, role: str, distinct_ids: pl.Series) -> None:
    """Report IDs such as `Ann` and `ann`. They stay distinct, as base-64 keys must."""
    if not distinct_ids.str.contains(r"[^!-@\[-~]|\.$").any():  # only lowercase ASCII
        return
    folded_ids = distinct_ids.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if folded_ids.n_unique() < len(folded_ids):
        example = folded_ids.filter(folded_ids.is_duplicated())[0]
        near_duplicates = distinct_ids.filter(folded_ids == example)
        validator.notes.append(
            f"Some {role}s differ only in case, Unicode form or a final period, and stay distinct: "
            f"{format_value(near_duplicates[0])} and {format_value(near_duplicates[1])}."
        )


def _pop_datetime_column(validator: RowValidator) -> DictionaryColumn:
    """Remove and return the date column, joined to the time-of-day column if there is one."""
    dates = validator.encoded_columns.pop("time")
    clocks = validator.encoded_columns.pop("clock", None)
    if clocks is None:
        return dates
    date_texts, clock_texts = (c.values.cast(pl.String).gather(c.codes) for c in (dates, clocks))
    texts = date_texts.str.strip_chars() + " " + clock_texts.fill_null("")
    return DictionaryColumn.from_series(texts)
