"""One user's history as Python values."""

import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.errors import DataError
from reflectrec.io.histories import ANONYMOUS_USER
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_history


def read_entries(source, **options):
    """Return (item, rating) for each pair, or (item,) if nothing is rated."""
    frame = read_history(source, ReadOptions(**options)).to_frame()
    assert set(frame["user"]) <= {ANONYMOUS_USER}
    return frame.drop("user").rows()


@pytest.mark.parametrize(
    "source", [{10: 5}, [{"item": 10, "rating": 5}], pd.Series({10: 5}), [(10, 5)]]
)
def test_reads_rated_items(source):
    assert read_entries(source, scale=(1, 5)) == [("10", 5)]


@pytest.mark.parametrize(
    "source",
    [
        [10, 30],
        np.array([10, 30]),
        pl.Series([10, 30]),
        pd.Series([10, 30], [5, 6], name="movieId"),
    ],
)
def test_reads_unrated_items(source):
    assert read_entries(source) == [("10",), ("30",)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("4/5", 4), ("4,5", 4.5), (" 3 stars ", 3), ("★★☆☆☆", 2), ("n/a", None), ("", None)],
)
def test_text_rating_equals_same_cell_in_file(write_file, text, expected):
    path = write_file(f"item;rating\na;{text}\nb;1\n")
    assert read_entries({"a": text, "b": 1}) == read_entries(path) == [("a", expected), ("b", 1)]


@pytest.mark.parametrize(
    ("value", "missing_rating"), [(99, 99), ("99.0", 99), (99, "99.0"), (0, 0), (" SKIP", "skip")]
)
def test_missing_rating_makes_item_unrated(value, missing_rating):
    actual = read_entries({"a": value, "b": 4}, scale=(1, 5), missing_rating=missing_rating)
    assert actual == [("a", None), ("b", 4)]


def test_implicit_ignores_ratings():
    assert read_entries({"a": 55, "b": "good"}, implicit=True) == [("a",), ("b",)]


@pytest.mark.parametrize("value", [0.5, 6, "55"])
def test_rejects_rating_outside_scale(value):
    with pytest.raises(DataError, match=rf"rating {value} of item 'b' .* 1 to 5.*wider `scale`"):
        read_entries({"a": 5, "b": value}, scale=(1, 5))


@pytest.mark.parametrize("value", ["good", float("inf"), 10**400, 1j])
def test_rejects_invalid_rating(value):
    with pytest.raises(DataError, match=r"rating of item 'a' is .* Expected a number"):
        read_entries({"a": value})


def test_skip_bad_rows_drops_and_logs_invalid_entries(caplog):
    with caplog.at_level(logging.WARNING):
        actual = read_entries({"a": "good", "b": 55, "c": 1}, scale=(1, 5), skip_bad_rows=True)
    assert actual == [("c", 1)]
    assert "Skipped 2 of the history's entries. The rating of item 'a' is 'good'" in caplog.text


def test_repeated_item_uses_last_rating_as_in_file(write_file):
    entries = [("a", 5), ("b", 3), ("a", 2), ("a", None)]
    path = write_file("item,rating\na,5\nb,3\na,2\na,\n")
    assert read_entries(entries) == read_entries(path) == [("b", 3), ("a", 2)]
    assert len(read_history(entries).events) == len(entries)


def test_spellings_of_known_item_are_one_item():
    model = rr.train([(1, 7, 5), (1, 8, 1), (2, 7, 2), (2, 9, 3)], "bias")
    actual = model.explain(item=8, history=[("7.0", 5), (7, 2)])
    assert actual.select("item", "rating").cast({"item": pl.String}).rows() == [("7", 2)]
