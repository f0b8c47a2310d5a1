"""Archives, workbooks, JSON, columnar files, streams, and the limits on them."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.read import read_dataset, read_titles

ROWS = [("1", "10", 4.5), ("1", "30", 2.0), ("2", "10", 3.0)]
CSV = b"user,item,rating\n1,10,4.5\n1,30,2\n2,10,3\n"
FRAME = pl.read_csv(CSV)
GRID = [FRAME.columns, *FRAME.rows()]


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(content):
    buffer, member = io.BytesIO(), tarfile.TarInfo("data/any.csv")
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_workbook(first_row=0, first_column=0, **sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy"}) as book:
        for name, grid in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(grid):
                sheet.write_row(first_row + index, first_column, row)
    return buffer.getvalue()


def serialize_frame(method):
    buffer = io.BytesIO()
    getattr(FRAME, method)(buffer)
    return buffer.getvalue()


FILE_CONTENTS = {
    "gzip": gzip.compress(CSV),
    "gzip of utf-16": gzip.compress(CSV.decode().encode("utf-16")),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "tar": build_tar(CSV),
    "zip": build_zip({"a/any.csv": CSV, "__MACOSX/a/._any.csv": b"\0", "README.txt": b"Hello"}),
    "zip of several": build_zip({"movies.csv": b"1,Up", "ratings.csv": CSV}),
    "zip of a workbook": build_zip({"a.xlsx": build_workbook(data=GRID)}),
    "parquet": serialize_frame("write_parquet"),
    "arrow": serialize_frame("write_ipc"),
    "xlsx": build_workbook(data=GRID),
    "xlsx without a header": build_workbook(data=GRID[1:]),
    "xlsx with a title and a total": build_workbook(
        2, 1, data=[["Ratings"], [], *GRID, [], ["Total", None, 9.5]]
    ),
    "xlsx among notes": build_workbook(notes=[["Read me"], ["By", "Ann"]], data=GRID, empty=[]),
    "xlsx with text numbers": build_workbook(data=[*GRID[:2], ["1", " 30", "2,0"], GRID[3]]),
    "json lines": serialize_frame("write_ndjson"),
    "json lines with blank lines": b"\r\n"
    + serialize_frame("write_ndjson").replace(b"\n", b"\n\n"),
    "json lines of arrays": "\n".join(map(json.dumps, FRAME.rows())),
    "json lines, mixed and nested": '{"user": {"id": 1}, "item": 10, "rating": "4.5"}\n'
    '{"rating": 2, "item": "30", "user": {"id": "1"}, "tags": [1]}\n'
    '{"user": {"id": 2.0}, "item": 10, "rating": 3}',
    "json": serialize_frame("write_json"),
    "json, indented and wrapped": json.dumps({"ratings": FRAME.to_dicts()}, indent=2),
    "json, a record on each line": "[\n" + ",\n".join(map(json.dumps, FRAME.to_dicts())) + "\n]",
    "json by columns": FRAME.to_pandas().to_json(),
    "json, split": FRAME.to_pandas().to_json(orient="split"),
    "json by user": '{"1": {"10": 4.5, "30": 2}, "2": {"10": 3}}',
}


@pytest.mark.parametrize("content", FILE_CONTENTS.values(), ids=FILE_CONTENTS)
def test_detects_format_from_content(read_content_rows, content):
    assert read_content_rows(content) == ROWS


def test_ids_in_brackets_are_not_json(read_content_rows):
    assert read_content_rows("[1],a,4\n[2],b,3\n")[0] == ("[1]", "a", 4)
    assert read_content_rows("{7b-11},a,4\n{8c-12},b,3\n")[0] == ("{7b-11}", "a", 4)


def test_json_keeps_long_ids_and_late_ratings(read_content_rows):
    lines = ['{"user": 12345678901234567890123, "item": 1}'] * 400
    lines += ['{"user": "007", "item": 1, "rating": 2}']
    assert read_content_rows("\n".join(lines)) == [
        ("12345678901234567890123", "1", None),
        ("007", "1", 2),
    ]


def test_json_errors_name_their_line(read_from_content):
    lines = serialize_frame("write_ndjson") + b'{"user": 3, "item"\n'
    with pytest.raises(DataError, match=r"line 4: .* is not a JSON record"):
        read_from_content(lines)
    assert read_from_content(lines, skip_bad_rows=True).summary["dropped"] == {"bad rows": 1}
    with pytest.raises(DataError, match="not valid JSON"):
        read_from_content(serialize_frame("write_json")[:-9])


def test_workbook_cells_keep_their_values(read_content_rows):
    grid = [["user", "isbn", "stars", "date"], ["007", 9780306406157, 0.1, datetime(2024, 2, 1)]]
    assert read_content_rows(build_workbook(data=grid)) == [
        ("007", "9780306406157", 0.1, 1706745600)
    ]
    with pytest.raises(DataError, match="row 7: the rating 'good'"):
        read_content_rows(build_workbook(2, data=[*GRID, [3, 10, "good"]]))


def test_several_tables_require_sheet_option(read_content_rows):
    book = build_workbook(May=GRID[:2], June=GRID)
    with pytest.raises(DataError, match=r"'May', 'June'.*`sheet`"):
        read_content_rows(book)
    assert read_content_rows(book, sheet="june") == ROWS
    with pytest.raises(DataError, match="no sheet 'July'"):
        read_content_rows(book, sheet="July")


def test_reads_directories(write_file):
    write_file(CSV, "set/ratings.csv")
    directory = write_file("movieId,title\n10,Up\n", "set/movies.csv").parent
    assert read_dataset(directory).to_frame().rows() == ROWS
    assert read_titles(directory).rows() == [("10", "Up")]
    write_file("", "spark/_SUCCESS")
    for index, part in enumerate(FRAME.iter_slices(2)):
        part.write_parquet(path := write_file("", f"spark/part-{index}.parquet"))
    assert read_dataset(path.parent).to_frame().rows() == ROWS
    write_file("1:\n7,3,2005-09-06\n", "netflix/mv_0000001.txt")
    directory = write_file("2:\n7,4,2005-09-07\n", "netflix/mv_0000002.txt").parent
    expected = [("7", "1", 3, 1125964800), ("7", "2", 4, 1126051200)]
    assert read_dataset(directory).to_frame().rows() == expected


def test_standard_input_loads_no_heavy_library():
    script = (
        "import sys; from reflectrec.io.read import read_dataset; print(len(read_dataset('-')));"
        "print(*{'scipy', 'torch', 'numba', 'pandas', 'pyarrow', 'pooch', 'fastexcel'}"
        ".intersection(sys.modules))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=FILE_CONTENTS["gzip"], capture_output=True
    )
    assert process.stdout.split() == [b"3"]


def test_reads_open_files_and_paths_with_glob_characters(write_file):
    for source in io.BytesIO(CSV), io.StringIO(CSV.decode()), write_file(CSV, "é [1]/*.PARQUET"):
        assert read_dataset(source).to_frame().rows() == ROWS


def test_unreadable_source_error_names_the_cause(tmp_path, read_from_content):
    with pytest.raises(DataError, match=r"absent\.csv: no such file"):
        read_dataset(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="no table in it"):
        read_dataset(tmp_path)
    with pytest.raises(DataError, match=r"several files \(a.csv, b.csv\)"):
        read_from_content(build_zip({"a.csv": CSV, "b.csv": CSV}))
    for name in "gzip", "zip", "parquet", "xlsx":
        with pytest.raises(DataError, match="damaged"):
            read_from_content(FILE_CONTENTS[name][:-9])


def test_rejects_input_above_limits(read_from_content, monkeypatch):
    with pytest.raises(DataError, match=r"line 5: the item 'xxx.* longer than 1024 bytes"):
        read_from_content(CSV + b"3," + b"x" * 1025 + b",4\n")
    assert len(read_from_content(CSV + b"3," + b"x" * 1024 + b",4\n")) == 4
    with pytest.raises(DataError, match="line 5: a line is longer than 4 MiB"):
        read_from_content(CSV + b"x" * (limits.MAX_LINE_BYTES + 1) + b"\n1,1,1\n")
    with pytest.raises(DataError, match="extends to cell XFD1048576"):
        read_from_content(build_workbook(1_048_575, 16_383, data=[[1]]))
    monkeypatch.setattr(limits, "_RATIO_THRESHOLD_BYTES", 2**20)
    bomb = CSV + b"1,1,1\n" * 2**20
    for compressed in (
        gzip.compress(bomb),
        build_zip({"a": bomb}),
        build_zip({"a": gzip.compress(bomb)}),
    ):
        with pytest.raises(DataError, match="100 times its compressed size"):
            read_from_content(compressed)


@pytest.mark.parametrize(("chunk", "message"), [(b"\0", "longer than 4 MiB"), (b"y\n", "holds")])
def test_rejects_endless_stream(monkeypatch, chunk, message):
    class EndlessStream(io.RawIOBase):
        def read(self, size):
            return chunk * size

    monkeypatch.setattr(limits, "MAX_INPUT_BYTES", 2**25)
    with pytest.raises(DataError, match=message):
        read_dataset(EndlessStream())
