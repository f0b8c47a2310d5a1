"""Results have the caller's ID types, so that they join to the caller's table."""

from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reflectrec as rr
from reflectrec.data.frame_format import FrameFormat
from reflectrec.data.ids import normalize_id, normalize_ids
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset

UUIDS = [UUID(f"550e8400-e29b-41d4-a716-44665544000{index}") for index in range(3)]
BYTES = [value.bytes for value in UUIDS]
DECIMALS = [Decimal("1.00"), Decimal("2.50"), Decimal("100.25")]
INTEGERS = [2**100, 2**100 + 1, 5]
ENUM = pl.Enum(["unused", "c", " a", 'b"]'])
ID_COLUMNS = {
    "polars decimal": pl.Series(DECIMALS, dtype=pl.Decimal(10, 2)),
    "polars enum": pl.Series([" a", 'b"]', "c"], dtype=ENUM),
    "polars named categories": pl.Series(list("abc"), dtype=pl.Categorical("shop")),
    "polars int128": pl.Series(INTEGERS, dtype=pl.Int128),
    "polars uint128": pl.Series([2**128 - 1, 1, 2], dtype=pl.UInt128),
    "polars binary": pl.Series([*BYTES[:2], b"\x01"]),
    "pandas uuid": pd.Series(UUIDS),
    "pandas uuid categories": pd.Series(UUIDS, dtype="category"),
    "pandas arrow uuid": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(BYTES, pa.uuid()))),
    "pandas bytes": pd.Series(BYTES),
    "pandas decimal": pd.Series([Decimal("1E+3"), Decimal("2.5"), Decimal("0.125")]),
    "pandas arrow decimal": pd.Series(DECIMALS, dtype=pd.ArrowDtype(pa.decimal128(10, 2))),
    "pandas int128": pd.Series(INTEGERS),
    "arrow uuid": pa.array(BYTES, pa.uuid()),
    "arrow binary": pa.array(BYTES),
    "arrow fixed binary": pa.array(BYTES, pa.binary(16)),
    "arrow decimal64": pa.array(DECIMALS, pa.decimal64(10, 2)),
    "arrow decimal128": pa.array(DECIMALS, pa.decimal128(10, 2)),
    "arrow decimal256": pa.array(DECIMALS, pa.decimal256(50, 2)),
    "arrow dictionary": pa.array([1, 2, 3], pa.int32()).dictionary_encode(),
}
all_id_types = pytest.mark.parametrize("ids", ID_COLUMNS.values(), ids=ID_COLUMNS)


def build_table(ids):
    columns = {"user": ids, "item": ids}
    if isinstance(ids, pl.Series):
        return pl.DataFrame(columns)
    return pd.DataFrame(columns) if isinstance(ids, pd.Series) else pa.table(columns)


def count_joined_rows(result, table, key):
    if isinstance(table, pd.DataFrame):
        return len(result.merge(table[[key]], on=key))
    if isinstance(table, pl.DataFrame):
        return len(result.join(table.select(key), key))
    return len(result.join(table.select([key]), key, join_type="inner"))


@all_id_types
def test_recommendations_join_after_save_and_load(tmp_path, ids):
    table = build_table(ids)
    rr.train(table, "popular").save(tmp_path / "model.rrec")
    model = rr.load(tmp_path / "model.rrec")
    for result in model.recommend(k=2), model.recommend(table["user"], k=2):
        assert count_joined_rows(result, table, "user") == 6
        assert count_joined_rows(result, table, "item") == 6


@all_id_types
def test_python_values_of_column_find_its_ids_and_join(ids):
    table = build_table(ids)
    dataset = read_dataset(table)
    values = ids.to_pylist() if isinstance(ids, pa.Array) else ids.to_list()
    assert set(normalize_ids(values)) == set(normalize_ids(ids)) == set(dataset.users.ids)
    result = dataset.frame_format.adapt_to_query(values).convert_result(
        pl.DataFrame({"user": normalize_ids(values)})
    )
    if not (isinstance(ids, pa.Array) and pa.types.is_dictionary(ids.type)):
        assert count_joined_rows(result, table, "user") == 3


@all_id_types
def test_id_outside_the_type_stays_text(ids):
    result = read_dataset(build_table(ids)).frame_format.convert_result(
        pl.DataFrame({"user": ["new", "007"]})
    )
    assert normalize_ids(result["user"]).to_list() == ["new", "007"]


@pytest.mark.parametrize("store_schema", [True, False])
def test_parquet_uuid_is_its_canonical_text(tmp_path, store_schema):
    path = tmp_path / "ratings.parquet"
    pq.write_table(build_table(ID_COLUMNS["arrow uuid"]), path, store_schema=store_schema)
    for source in path, pl.read_parquet(path), pd.read_parquet(path):
        assert read_dataset(source).users.ids.to_list() == [str(value) for value in UUIDS]
    assert normalize_id(UUIDS[0]) == normalize_id(BYTES[0]) == str(UUIDS[0])


def test_wide_table_keeps_user_type():
    table = pl.DataFrame({"user": ID_COLUMNS["polars enum"], "x": [1, 2, 3]})
    frame_format = read_dataset(table, ReadOptions(wide=True)).frame_format
    assert frame_format.convert_result(pl.DataFrame({"user": ["c"]}))["user"].dtype == ENUM


def test_restrict_categories_removes_other_ids():
    frame_format = read_dataset(build_table(ID_COLUMNS["polars enum"])).frame_format
    actual = frame_format.restrict_categories(pl.Series(["a", "c"]), pl.Series(["c"]))
    assert actual == FrameFormat("polars", 'Enum["c", " a"]', 'Enum["c"]')
