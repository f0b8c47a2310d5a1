"""Arrow types, directories of Parquet parts, and table formats with deleted rows."""

import io
import shutil
import sys
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reflectrec.errors import DataError
from reflectrec.io.read import read_dataset, read_titles

TABLE = pa.table({"user": [1, 2], "item": [10, 30], "rating": [4.0, 2.0]})
EXPECTED = [("1", "10", 4.0), ("2", "30", 2.0)]


def read_rows(source):
    return read_dataset(source).to_frame().rows()


def serialize_table(table, create_writer):
    buffer = io.BytesIO()
    with create_writer(buffer, table.schema) as writer:
        writer.write_table(table)
    return io.BytesIO(buffer.getvalue())


def write_parts(directory, parts):
    for name, table in parts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, directory / name)
    return directory


CONVERTERS = {
    "parquet": lambda table: serialize_table(table, pq.ParquetWriter),
    "ipc file": lambda table: serialize_table(table, pa.ipc.new_file),
    "ipc stream": lambda table: serialize_table(table, pa.ipc.new_stream),
    "table": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(),
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
all_containers = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
UNSUPPORTED_COLUMNS = {
    "decimal256": pa.array([Decimal(1), None], pa.decimal256(50, 2)),
    "nested decimal256": pa.array([[Decimal(1)], []], pa.list_(pa.decimal256(50, 2))),
    "list view": pa.array([[1], []], pa.list_view(pa.int8())),
    "fixed offset": pa.array([0, 1], pa.timestamp("ms", "+05:45")),
}


@all_containers
@pytest.mark.parametrize("column", UNSUPPORTED_COLUMNS.values(), ids=UNSUPPORTED_COLUMNS)
def test_ignores_type_of_unused_column(convert, column):
    table = TABLE.append_column("extra", column)
    assert read_rows(convert(table)) == EXPECTED
    # An error message quotes the whole row.
    with pytest.raises(DataError, match=r"row 2: .* has no user"):
        read_rows(convert(table.set_column(0, "user", pa.array(["a", None]))))


@pytest.mark.parametrize("container", ["ipc file", "ipc stream", "table"])
def test_ignores_unused_columns_that_only_arrow_has(container):
    table = TABLE.drop_columns("rating")
    table = table.append_column("a", pa.array([(1, 1, 1)] * 2, pa.month_day_nano_interval()))
    table = table.append_column("b", pa.RunEndEncodedArray.from_arrays([2], ["x"]))
    union = pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array(["p", "q"])])
    table = table.append_column("c", union)
    assert read_rows(CONVERTERS[container](table)) == [("1", "10"), ("2", "30")]


@all_containers
@pytest.mark.parametrize("precision", [30, 50])
def test_reads_decimal256_ids_and_ratings(convert, precision):
    dtype = pa.decimal256(precision, 2)
    table = TABLE.cast(pa.schema(dict.fromkeys(TABLE.column_names, dtype)))
    assert read_rows(convert(table)) == EXPECTED


@all_containers
@pytest.mark.parametrize("time_zone", ["+05:30", "-03:30", "+02:00"])
def test_reads_fixed_offset_time_zone(convert, time_zone):
    seconds = [1_700_000_000, 1_700_000_060]
    table = TABLE.append_column("time", pa.array(seconds, pa.timestamp("s", time_zone)))
    assert [row[3] for row in read_rows(convert(table))] == seconds


def test_rejects_truncated_stream():
    with pytest.raises(DataError, match="damaged"):
        read_rows(io.BytesIO(CONVERTERS["ipc stream"](TABLE).getvalue()[:-20]))


def test_sorts_parts_in_natural_order(tmp_path):
    parts = {
        f"part.{index}.parquet": pa.table({"user": [1], "item": [1], "rating": [index]})
        for index in range(12)
    }
    assert read_rows(write_parts(tmp_path, parts)) == [("1", "1", 11)]


@pytest.mark.parametrize(
    "names",
    [
        (f"{'a1' * 16}-0.parquet", f"{'f0' * 16}-0.parquet"),
        (f"{UUID(int=10 << 124)}.parquet", f"{UUID(int=11 << 124)}.parquet"),
        ("train-00000-of-00002.parquet", "train-00001-of-00002.parquet"),
        ("data/train-00000-of-00002-ab12.parquet", "data/train-00001-of-00002-cd34.parquet"),
        ("part-00000-ab-c000.snappy.parquet", "part-00001-cd-c000.snappy.parquet"),
        ("000000_0", "000001_0"),
    ],
)
def test_reads_parts_of_one_table(tmp_path, names):
    reordered = TABLE[1:].select([2, 1, 0]).set_column(2, "user", pa.array([2], pa.int8()))
    write_parts(tmp_path, {names[0]: TABLE[:1], names[1]: reordered, "_temporary/0.pq": TABLE})
    (tmp_path / "README.md").write_text("Ratings")
    assert read_rows(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train-00000-of-00001.parquet", "test-00000-of-00001.parquet"), "several tables"),
        (("data_train.parquet", "data_test.parquet"), "several tables"),
        (("train/part-0.parquet", "test/part-0.parquet"), "several tables"),
        (("split=train/0.parquet", "split=test/0.parquet"), "into the splits test, train"),
        (("day=1/clicks.parquet", "day=1/orders.parquet"), "several tables"),
        (("part-0.parquet", "a/b/part-1.parquet"), "several tables"),
        (("database.parquet", "parties.parquet"), "several files"),
        (("train-00000-of-00003.parquet", "train-00002-of-00003.parquet"), "2 of the parts"),
        (("day=1/0.parquet", "month=1/0.parquet"), "not one table"),
    ],
)
def test_rejects_parts_of_different_tables(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        read_rows(write_parts(tmp_path, dict.fromkeys(names, TABLE)))


@pytest.mark.parametrize("suffix", [".parquet", "/part-0.parquet", "/a=1/b=2/part-0.parquet"])
def test_selects_table_by_name(tmp_path, suffix):
    titles = pa.table({"item": [10], "title": ["Up"]})
    write_parts(tmp_path, {f"ratings{suffix}": TABLE, f"items{suffix}": titles})
    assert read_rows(tmp_path) == EXPECTED
    assert read_titles(tmp_path).rows() == [("10", "Up")]


def test_reads_hive_partition_values_as_written(tmp_path):
    part = pa.table({"item": [10]})
    parts = {
        "date=2024-01-31/user=007/rating=4.5/0.parquet": part,
        "date=2024-01-31/user=7/rating=__HIVE_DEFAULT_PARTITION__/0.parquet": part,
        "date=2024-02-01/user=a%2Fb%20c/rating=2/0.parquet": part,
    }
    assert read_rows(write_parts(tmp_path, parts)) == [
        ("007", "10", 4.5, 1706659200),
        ("7", "10", None, 1706659200),
        ("a/b c", "10", 2, 1706745600),
    ]


def test_reads_partitions_that_libraries_write(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "pyarrow", partition_cols=["user"])
    pl.DataFrame(TABLE).write_parquet(tmp_path / "polars", partition_by=["user", "item"])
    assert read_rows(tmp_path / "pyarrow") == read_rows(tmp_path / "polars") == EXPECTED


@pytest.fixture
def delta_directory(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    directory = tmp_path / "lake" / "events"
    deltalake.write_deltalake(directory, TABLE, partition_by=["item"])
    for rating in 1.0, 5.0, 3.0:
        appended = pa.table({"user": [3], "item": [10], "rating": [rating]})
        deltalake.write_deltalake(directory, appended, mode="append")
    deltalake.DeltaTable(directory).delete("user = 1")
    return directory


def test_delta_lake_omits_deleted_rows_and_keeps_commit_order(delta_directory):
    for directory in delta_directory, delta_directory.parent:
        assert sorted(read_rows(directory)) == [("2", "30", 2), ("3", "10", 3)]


def test_rejects_partition_of_delta_lake_table(delta_directory):
    with pytest.raises(DataError, match=r"events is a table in Delta Lake format.*root directory"):
        read_rows(delta_directory / "item=10")


def test_delta_lake_names_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    (write_parts(tmp_path, {"part-0.parquet": TABLE}) / "_delta_log").mkdir()
    with pytest.raises(DataError, match="'delta' extra"):
        read_rows(tmp_path)


@pytest.mark.parametrize(
    ("table_format", "metadata_file"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
    ],
)
def test_rejects_data_files_of_table_formats(tmp_path, write_file, table_format, metadata_file):
    write_file("{}", f"lake/events/{metadata_file}")
    root = write_parts(tmp_path / "lake" / "events", {"data/00000-0.parquet": TABLE})
    archives = [
        shutil.make_archive(tmp_path / "flat", "zip", root),
        shutil.make_archive(tmp_path / "nested", "gztar", root.parent),
    ]
    for source in root, root.parent, root / "data", *archives:
        with pytest.raises(DataError, match=table_format):
            read_rows(source)
    write_parts(root.parent, {"ratings.parquet": TABLE})
    assert read_rows(root.parent) == EXPECTED
    assert read_rows(shutil.make_archive(tmp_path / "both", "zip", root.parent)) == EXPECTED
