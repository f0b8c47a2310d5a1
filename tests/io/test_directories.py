"""Directories and archives of daily or numbered files."""

import bz2
import gzip
import io
import shutil
from datetime import datetime

import polars as pl
import pytest

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset, read_titles

FIRST_DAY = "user,item,rating\n1,10,1\n1,30,2\n"
SECOND_DAY = "user,item,rating\n1,10,4.5\n2,10,3\n"  # its first row replaces a rating
ROWS = [("1", "10", 4.5), ("1", "30", 2.0), ("2", "10", 3.0)]
TITLES = "item,title\n10,Up\n"


@pytest.fixture
def write_directory(write_file, tmp_path):
    """A function that writes `{name: content}` into a directory and returns its path."""

    def write_files(files):
        for name, content in files.items():
            write_file(content, f"daily/{name}")
        return tmp_path / "daily"

    return write_files


@pytest.fixture(params=["directory", "zip", "gztar"])
def write_container(request, write_directory):
    """Like `write_directory`, but the result is also each kind of archive."""
    if request.param == "directory":
        return write_directory
    return lambda files: shutil.make_archive(path := write_directory(files), request.param, path)


def read_rows(source, **options):
    return sorted(read_dataset(source, ReadOptions(**options)).to_frame().rows())


def serialize_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


CONVERTERS = {
    "csv": str,
    "tsv": lambda text: text.replace(",", "\t"),
    "csv.gz": lambda text: gzip.compress(text.encode()),
    "txt": lambda text: text.encode("utf-16"),
    "jsonl": lambda text: pl.read_csv(text.encode()).write_ndjson(),
    "parquet": lambda text: serialize_parquet(pl.read_csv(text.encode())),
}


@pytest.mark.parametrize("first_suffix", CONVERTERS)
@pytest.mark.parametrize("second_suffix", ["csv", "jsonl", "parquet"])
def test_reads_days_in_any_format(write_container, first_suffix, second_suffix):
    files = {
        f"events-2024-05-01.{first_suffix}": CONVERTERS[first_suffix](FIRST_DAY),
        f"events-2024-05-02.{second_suffix}": CONVERTERS[second_suffix](SECOND_DAY),
    }
    assert read_rows(write_container(files)) == ROWS


@pytest.mark.parametrize(
    "names",
    [
        ("day2.csv", "day10.csv"),
        ("20240501.csv", "20240502.csv"),
        ("2024/9/30.csv", "2024/10/1.csv"),
        ("log/2023/12/events.csv", "log/2024/01/events.csv"),
        ("2024-05-01/ratings.csv", "2024-05-02/ratings.csv"),
        ("sales_jan.csv", "sales_February.csv"),
        ("events_v2_1.csv", "events_v2_2.csv"),
        ("part-00000-ab-c000.csv", "part-00001-cd-c000.csv"),
        ("shop=a/events.csv", "shop=b/events.csv"),
    ],
)
def test_reads_series_in_natural_order(write_container, names):
    files = {names[1]: SECOND_DAY, names[0]: FIRST_DAY, "movies.csv": TITLES, "README": "Hello"}
    source = write_container(files)
    assert read_rows(source) == ROWS
    assert read_titles(source).rows() == [("10", "Up")]


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "test.csv"),
        ("train-1.csv", "train-2.csv", "test-1.csv"),
        ("train/1.csv", "test/1.csv"),
        ("split=train/1.csv", "split=test/1.csv"),
        ("2024-05-01_clicks.csv", "2024-05-01_orders.csv"),
        ("2024-05-01_clicks.parquet", "2024-05-01_orders.parquet"),
        ("u1.base", "u2.base"),
        ("fold1.csv", "fold2.csv"),
        ("events_v1.csv", "events_v2.csv"),
        ("ml-1m.csv", "ml-10m.csv"),
        ("data.csv", "data_clean.csv"),
        ("day1.csv", "day2.csv", "day2 (1).csv"),
        ("day1.csv", "day1.csv.gz"),
    ],
)
def test_rejects_files_of_different_tables(write_container, names):
    with pytest.raises(DataError, match=r"several|splits|has both"):
        read_rows(write_container(dict.fromkeys(names, FIRST_DAY)))


@pytest.mark.parametrize("name", ["ratings.csv", "all_ratings.csv", "_ratings.csv"])
def test_conventional_file_takes_precedence(write_directory, name):
    files = {name: SECOND_DAY, "ratings-1.csv": FIRST_DAY, "ratings-2.csv": FIRST_DAY}
    assert read_rows(write_directory(files)) == [ROWS[0], ROWS[2]]


def test_matches_columns_by_name_and_skips_empty_days(write_container):
    files = {
        "0.csv": "user,item,rating",
        "1.csv": "Export of 1 May\n" + FIRST_DAY.rstrip(),
        "2.csv": "",
        "3.csv.bz2": bz2.compress(b""),
        "4.csv": "Rating;User;Item\r\n4,5;1;10\r\n3;2;10\r\n",
        "5.parquet": "",
    }
    assert read_rows(write_container(files)) == ROWS


def test_rejects_other_columns_and_no_rows(write_directory):
    with pytest.raises(DataError, match="no rows"):
        read_rows(write_directory({"1.csv": "user,item\n", "2.csv": ""}))
    with pytest.raises(DataError, match=r"not one table: 1\.csv .* 2\.csv .*'title'"):
        read_rows(write_directory({"1.csv": FIRST_DAY, "2.csv": TITLES}))


def test_reads_short_files_like_the_longest(write_directory):
    files = {
        "1.csv": "who,what\n",
        "2.csv": "who,what\n1,10\n2,30\n",
        "3.jsonl": '{"who":3,"what":4}',
    }
    rows = read_rows(write_directory(files), user_col=1, item_col=2)
    assert rows == [("1", "10"), ("2", "30"), ("3", "4")]


def test_reads_files_without_header(write_directory):
    files = {"1.csv": FIRST_DAY.partition("\n")[2], "2.csv": SECOND_DAY.partition("\n")[2]}
    assert read_rows(write_directory(files)) == ROWS


def test_json_days_may_omit_fields(write_directory):
    files = {
        "1.jsonl": '{"user": 1, "item": 30, "tag": [1]}\n{"user": 1, "item": 10, "tag": []}\n',
        "2.jsonl": '{"user": "a", "item": 10, "rating": 3}\n',
    }
    assert read_rows(write_directory(files)) == [
        ("1", "10", None),
        ("1", "30", None),
        ("a", "10", 3),
    ]


def test_keeps_values_whose_type_differs_among_days(write_directory):
    first = pl.DataFrame({"user": [2**60 + 1], "item": [1], "time": [datetime(2024, 1, 31)]})
    second = pl.DataFrame({"user": [2.0], "item": ["007"], "time": [1706745600]})
    files = {"1.parquet": serialize_parquet(first), "2.parquet": serialize_parquet(second)}
    expected = [(str(2**60 + 1), "1", 1706659200), ("2", "007", 1706745600)]
    assert read_rows(write_directory(files)) == expected


def test_hive_partitions_are_columns(write_container):
    files = {
        "date=2024-01-31/user=007/0.csv": "item,rating\n10,4\n",
        "date=2024-02-01/user=7/0.csv": "item,rating\n10,2\n",
    }
    expected = [("007", "10", 4, 1706659200), ("7", "10", 2, 1706745600)]
    assert read_rows(write_container(files)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("2.csv", "user,item,rating\n\n3,10,good\n", "2.csv, line 3: the rating 'good'"),
        ("2.csv", "item,user,rating\n5,6,7,8\n", "2.csv, line 2: '5,6,7,8' has 4 columns"),
        ("2.jsonl", '{"user": 1, "item": 10, "rating": 1}\n{"user"\n', "2.jsonl, line 2: '{"),
        ("2.parquet", CONVERTERS["parquet"]("user,item,rating\n,5,4"), "2.parquet, row 1: ',5,4'"),
    ],
)
def test_bad_row_names_its_file(write_container, name, content, message):
    source = write_container({"1.csv": FIRST_DAY, name: content, "3.csv": SECOND_DAY})
    with pytest.raises(DataError) as error_info:
        read_rows(source)
    assert message in str(error_info.value)
    dataset = read_dataset(source, ReadOptions(skip_bad_rows=True))
    assert sorted(dataset.to_frame().rows()) == ROWS
    assert dataset.summary["bad_rows"][0].startswith(message)


def test_reads_netflix_files_with_any_numbered_names(write_container):
    files = {
        f"00{item}.txt": f"{item}:\n" + "".join(f"{user},{item},2005-03-01\n" for user in range(4))
        for item in (1, 2, 3)
    }
    expected = [(str(user), str(item), item, 1109635200) for user in range(4) for item in (1, 2, 3)]
    assert read_rows(write_container(files)) == expected
    with pytest.raises(DataError, match=r"002\.txt, line 3: the rating 'x'"):
        read_rows(write_container(files | {"002.txt": "2:\n1,4,2005-03-01\n2,x,2005-03-01"}))


def test_reads_netflix_download(write_container):
    files = {f"combined_data_{item}.txt": f"{item}:\n7,3,2005-03-01\n" for item in (1, 2)}
    files |= {"probe.txt": "1:\n7\n", "movie_titles.csv": "1,2003,Up\n"}
    assert [row[1] for row in read_rows(write_container(files))] == ["1", "2"]


def test_size_limit_applies_to_all_files_together(write_container, monkeypatch):
    content = gzip.compress(FIRST_DAY.encode() + b"1,1,1\n" * 10_000)
    source = write_container({f"{day}.csv.gz": content for day in range(3)})
    monkeypatch.setattr(limits, "MAX_INPUT_BYTES", 100_000)
    with pytest.raises(DataError, match="holds more than"):
        read_rows(source)


def test_skips_total_row_of_each_file(write_directory):
    files = {"1.csv": FIRST_DAY + "Total,40,3\n\n", "2.csv": SECOND_DAY + "Total,,7.5\n"}
    assert read_rows(write_directory(files)) == ROWS
