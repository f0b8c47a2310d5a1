"""Counts, quantities and durations."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from reflectrec.errors import DataError
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset

COUNTS = [45, 85, 125, 13883, 2, 7]


def build_table(values, header="user;item;quantity", item_count=2):
    rows = (f"u{n};i{n % item_count};{value}" for n, value in enumerate(values))
    return "\n".join([header, *rows]) + "\n"


def read_matrix(values, **options):
    indices = np.arange(len(values))
    return read_dataset(sparse.coo_array((values, (indices, indices))), ReadOptions(**options))


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    "name", ["Qty", "count", "plays", "play_count", "weight", "duration", "watch_time", "ms_played"]
)
def test_detects_weight_column(read_from_content, name, implicit):
    dataset = read_from_content(build_table(COUNTS, f"user;item;{name}"), implicit=implicit)
    assert (dataset.events.weights.tolist(), dataset.scale) == (COUNTS, None)
    assert (dataset.events.weights.dtype, dataset.events.timestamps) == (np.float32, None)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", "-1", "0", "", "NA", "−2", "(3)", "4-"], [1, -1, 0, np.nan, np.nan, -2, -3, -4]),
        (["2,5", "1.234,5", "1.000", "1 000"], [2.5, 1234.5, 1000, 1000]),
        (["45", "1,234", "1'000"], [45, 1234, 1000]),
        (["45", "1.234"], [45, 1234]),
        (["1.000", "2.500"], [1, 2.5]),
        (["0,250", "1,500"], [0.25, 1.5]),
        (["1,234.5", "12,34,567", "1e3"], [1234.5, 1234567, 1000]),
        (["1:02:03", "3:25", "PT1M5S", "1h 2m", "1 day, 0:00:01"], [3723, 205, 65, 3720, 86401]),
    ],
)
def test_parses_notations(read_from_content, texts, expected):
    np.testing.assert_array_equal(read_from_content(build_table(texts)).events.weights, expected)


@pytest.mark.parametrize("text", ["many", "inf", "-inf", "1e99", "1,2,3", "500 g"])
def test_invalid_weight_is_bad_row(read_from_content, text):
    with pytest.raises(DataError, match=f"line 3: the weight '{text}' is not a finite number"):
        read_from_content(build_table([2, text]))
    assert read_from_content(build_table([2, text]), skip_bad_rows=True).events.weights == [2]


def test_undecided_comma_is_bad_row(read_from_content):
    with pytest.raises(DataError, match="line 2: the weight '1,000' may have a decimal comma"):
        read_from_content(build_table(["1,000", "2,000"]))


@pytest.mark.parametrize("frame_type", [dict, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("value", [timedelta(seconds=1.5), Decimal("1.500"), 1.5])
def test_reads_typed_weights(frame_type, value):
    frame = frame_type({"user": [1, 2], "item": [1, 1], "watch_time": [value, None]})
    np.testing.assert_array_equal(read_dataset(frame).events.weights, [1.5, np.nan])


@pytest.mark.parametrize(
    "text",
    [
        build_table([5, 3, 4, 1, 2, 4], "user;item;weight"),
        build_table([250, 1200] * 3, "user;item;weight"),
        build_table(COUNTS, "user;sku;weight", item_count=6),
        build_table([95, 120] * 3, "user;item;duration"),
    ],
)
def test_ratings_and_item_attributes_are_not_weights(read_from_content, text):
    with pytest.raises(DataError, match=r"`rating_col`.*`weight_col`.*`implicit=True`"):
        read_from_content(text)
    assert read_from_content(text, weight_col=3).events.weights is not None


def test_an_artist_has_no_mass(read_from_content):
    text = build_table([45, 850] * 3, "userID;artistID;weight")
    assert read_from_content(text).events.weights.tolist() == [45, 850] * 3


def test_options_override_detection(read_from_content):
    dataset = read_from_content(build_table([1, 2, 3]), rating_col="quantity")
    assert (dataset.events.weights, dataset.summary["scale"]) == (None, [1, 3])
    dataset = read_from_content(build_table([1, 2, 3]), weight_col="none")
    assert dataset.events.weights is dataset.scale is None


def test_advice_for_unnamed_counts_gives_weights(read_from_content):
    with pytest.raises(DataError, match="`weight_col=3`"):
        read_from_content(build_table(COUNTS, ""))
    assert (
        read_from_content(build_table(COUNTS, ""), weight_col=3).events.weights.tolist() == COUNTS
    )


@pytest.mark.parametrize("header", ["user;item;UnitPrice;brand", "user;item;position;qty"])
def test_other_numbers_are_not_an_error(read_from_content, header):
    text = build_table(["4;1" if "qty" in header else "$4.99;x"], header)
    assert read_from_content(text).scale is None


@pytest.mark.parametrize("matrix_type", [sparse.csr_array, sparse.coo_array])
def test_repeated_ones_in_matrix_are_weights(matrix_type):
    dataset = read_dataset(matrix_type((np.ones(6), ([0, 0, 0, 1, 2, 3], [0, 0, 1, 1, 1, 1]))))
    assert (dataset.events.weights.tolist(), dataset.scale) == ([2, 1, 1, 1, 1], None)


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    "values", [COUNTS, np.random.default_rng(0).zipf(2, 300), [1] * 20 + [2, 2, 3, 5]]
)
def test_matrix_of_counts_has_weights(values, implicit):
    dataset = read_matrix(values, implicit=implicit)
    assert (dataset.events.weights.tolist(), dataset.scale) == (list(values), None)


@pytest.mark.parametrize(
    "values", [[1, 2, 3, 4, 5], [1, 1, 5], [0.5, 4.5], [0, 1, 1], [-10, 2, 10], [20, 60, 85, 97]]
)
def test_matrix_of_ratings_has_a_scale(values):
    dataset = read_matrix(values)
    assert (dataset.events.weights, dataset.events.ratings.tolist()) == (None, values)
    assert read_matrix(values, implicit=True).events.weights is None


def test_options_override_matrix_values():
    for options in {"scale": (1, 5)}, {"rating_col": 3}:
        assert read_matrix([2, 1, 1], **options).events.ratings.tolist() == [2, 1, 1]
    assert read_matrix([3, 4, 5], weight_col=3).events.weights.tolist() == [3, 4, 5]
    assert read_matrix([2, 1, 1], weight_col="none").events.weights is None
