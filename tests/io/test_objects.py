"""Frames, matrices and Python values as input, and results in the caller's frame format."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from reflectrec.data.ids import normalize_id, normalize_ids
from reflectrec.errors import DataError
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset

ROWS = [("1", "10", 4.7), ("1", "30", 0.0), ("2", "10", 3.0)]
COLUMNS = {"user": [1, 1, 2], "item": [10, 30, 10], "rating": [4.7, 0.0, 3.0]}
PANDAS, POLARS = pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS)

SOURCES = {
    "pandas": PANDAS,
    "pandas, float32": PANDAS.astype("float32"),
    "pandas, text": PANDAS.astype(str),
    "pandas, objects": PANDAS.astype(object).assign(user=[1, "1", 2.0]),
    "pandas, categories": PANDAS.astype(pd.CategoricalDtype([2, 1, 30, 10, 0, 3, 4.7, 99])),
    "pandas, nullable": PANDAS.convert_dtypes(),
    "pandas, on arrow": PANDAS.convert_dtypes(dtype_backend="pyarrow"),
    "pandas, ids in the index": PANDAS.set_index(["user", "item"]),
    "pandas, a series": PANDAS.set_index(["user", "item"])["rating"],
    "pandas, reordered": PANDAS[["rating", "item", "user"]].set_axis([9, 4, 7]).reset_index(),
    "pandas, no names": pd.DataFrame(POLARS.rows()),
    "pandas, other objects": PANDAS.assign(tags=[[1], {}, None]),
    "polars": POLARS,
    "polars, lazy": POLARS.lazy(),
    "polars, decimals": POLARS.cast(pl.Decimal(scale=1)),
    "polars, categories": POLARS.cast(pl.String).cast({"item": pl.Categorical}),
    "polars, enum": POLARS.cast(pl.String).cast({"user": pl.Enum(["9", "2", "1"])}),
    "polars, small integers": POLARS.cast({"user": pl.UInt8, "item": pl.Int8}),
    "arrow": POLARS.to_arrow(),
    "arrow, a batch": POLARS.to_arrow().to_batches()[0],
    "columns": COLUMNS,
    "rows": POLARS.rows(),
    "records": POLARS.to_dicts(),
    "named tuples": PANDAS.itertuples(),
    "nested": {1: {10: Decimal("4.7"), 30: 0}, "2": {10: 3}},
    "numpy": POLARS.to_numpy(),
    "numpy, structured": POLARS.to_numpy(structured=True),
    "scipy": sparse.csr_array((COLUMNS["rating"], (COLUMNS["user"], COLUMNS["item"]))),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_all_table_types_give_same_rows(source):
    assert read_dataset(source).to_frame().rows() == ROWS


def test_reads_wide_frames():
    wide_options = ReadOptions(wide=True)
    pivot = PANDAS.pivot(index="user", columns="item", values="rating")
    for source in (
        pivot,
        pivot.rename_axis(None),
        pivot.reset_index(),
        POLARS.pivot("item", index="user"),
    ):
        assert read_dataset(source, wide_options).to_frame().rows() == ROWS
    for source in (grid := np.array([[1, np.nan], [2, 3]])), pd.DataFrame(grid):
        expected = [("0", "0", 1), ("1", "0", 2), ("1", "1", 3)]
        assert read_dataset(source, wide_options).to_frame().rows() == expected


def test_matrix_of_ones_is_implicit():
    assert read_dataset(sparse.eye(3)).summary["scale"] is None


def test_extreme_ids_are_exact():
    ids = np.array([2**64 - 1, 2**64 - 2, 0], dtype=np.uint64)
    dataset = read_dataset(pd.DataFrame({"user": ids, "item": [10**25, -5, UUID(int=1)]}))
    assert dataset.to_frame().rows() == [
        (str(2**64 - 1), str(10**25)),
        (str(2**64 - 2), "-5"),
        ("0", str(UUID(int=1))),
    ]
    with pytest.raises(DataError, match="too large to represent every integer"):
        read_dataset(PANDAS.assign(user=1e18))


def test_reads_times_of_any_type():
    timestamp = pd.Timestamp("2024-01-31 19:05", tz="Europe/Paris")
    for value in (
        timestamp,
        timestamp.tz_convert(None),
        timestamp.value,
        datetime(2024, 1, 31, 18, 5),
    ):
        frame = PANDAS.assign(timestamp=value)
        for source in frame, pl.from_pandas(frame), frame.astype(object):
            assert set(read_dataset(source).interactions.timestamps) == {1706724300 * 10**6}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (PANDAS.assign(user=[1, None, 2]), "row 2: .* has no user"),
        (PANDAS.assign(item=["a", "b", None]), "row 3: .* has no item"),
        (PANDAS.assign(rating=[1, "good", 2]), "row 2: the rating 'good'"),
        (PANDAS.assign(rating=[1, np.inf, 2]), "row 2: the rating inf"),
        (PANDAS.assign(item=[[1], [2], [3]]), "one item in each row"),
        (POLARS.with_columns(item=pl.lit([1, 2])), "one item in each row"),
        (PANDAS[:0], "no rows"),
        (pd.DataFrame(), "is empty"),
        ([], "no rows"),
        ([(1, 2), (1, 2, 3)], "Row 2 has 3 values"),
        (None, "type NoneType"),
    ],
)
def test_invalid_source_error_names_the_cause(source, message):
    with pytest.raises(DataError, match=message):
        read_dataset(source)


def test_dataset_does_not_share_memory_with_source():
    frame = PANDAS.assign(time=1_700_000_000)
    dataset = read_dataset(frame)
    frame.iloc[0] = 1
    assert dataset.to_frame().row(0) == ("1", "10", 4.7, 1_700_000_000)


def convert_result(source, result):
    return read_dataset(source).frame_format.convert_result(result)


def test_results_join_to_the_callers_table():
    frame = PANDAS.astype({"user": "int32", "item": str})
    result = pl.DataFrame({"user": ["2"], "item": ["10"]})
    converted = read_dataset(frame).frame_format.convert_result(result)
    assert converted["user"].dtype == "int32"
    assert converted.merge(frame)["rating"].tolist() == [3]
    assert read_dataset(POLARS).frame_format.convert_result(result).rows() == [(2, 10)]
    assert convert_result(SOURCES["pandas, categories"], result)["user"][0] == 2
    assert convert_result(POLARS.to_arrow(), result).to_pylist()[0]["user"] == 2
    assert convert_result(POLARS, pl.DataFrame({"user": ["007"]})).item() == "007"


def test_results_join_on_any_type_of_text():
    result = pl.DataFrame({"user": ["a"], "item": ["x"]})
    for dtype in pa.string(), pa.large_string():
        table = pa.table({"user": pa.array(["a"], dtype), "item": pa.array(["x"], dtype)})
        assert len(convert_result(table, result).join(table, ["user", "item"])) == 1
    frame = result.cast(pl.Categorical)
    assert len(convert_result(frame, result).join(frame, ["user", "item"])) == 1


@pytest.mark.parametrize("value", [42, 42.0, 0.5, -0.0, " 42 ", "e\u0301", "a\u00a0b", "\x1c"])
def test_normalize_id_matches_normalize_ids(value):
    assert [normalize_id(value)] == normalize_ids(pl.Series([value])).to_list()
