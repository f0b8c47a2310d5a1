"""Error cells in workbooks, and the selection of a sheet."""

import io
import re
import zipfile

import pytest
import xlsxwriter

from reflectrec.errors import DataError
from reflectrec.io.formats.dispatch import open_table
from reflectrec.io.layout import DetectionOptions

ERROR_VALUES = ["#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"]
GRID = [["user", "item", "rating"], ["ann", "a", 4], ["bob", "b", 2]]


def build_workbook(**sheets):
    """Write each grid from cell B2, with values that start with `#` as error cells."""
    buffer, output = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        for name, grid in sheets.items():
            sheet = book.add_worksheet(name)
            for row_index, row in enumerate(grid, 1):
                for column_index, value in enumerate(row, 1):
                    if str(value).startswith("#"):
                        sheet.write_formula(row_index, column_index, "=A1", None, value)
                    else:
                        sheet.write(row_index, column_index, value)
    # XlsxWriter stores the newer error values as text.
    with zipfile.ZipFile(buffer) as archive, zipfile.ZipFile(output, "w") as patched:
        for name in archive.namelist():
            patched.writestr(name, archive.read(name).replace(b't="str"', b't="e"'))
    return output.getvalue()


def build_csv(data):
    return "\n" + "".join(",".join(map(str, row)) + "\n" for row in data)


both_formats = pytest.mark.parametrize("build", [build_workbook, build_csv])


@both_formats
@pytest.mark.parametrize("value", ERROR_VALUES)
@pytest.mark.parametrize("column_index", range(3))
def test_error_cell_is_bad_row(read_from_content, build, value, column_index):
    row = ["eve", "c", 3]
    row[column_index] = value
    content = build(data=[*GRID, row])
    with pytest.raises(DataError, match=f" 5: the {GRID[0][column_index]} '{re.escape(value)}'"):
        read_from_content(content)
    assert read_from_content(content, skip_bad_rows=True).summary["dropped"]["bad rows"] == 1


@both_formats
def test_error_cell_does_not_make_first_row_a_header(read_from_content, build):
    with pytest.raises(DataError, match=" 2: the rating '#REF!'"):
        read_from_content(build(data=[["eve", "c", "#REF!"], *GRID[1:]]))


@both_formats
def test_not_available_is_unrated_but_is_no_id(read_content_rows, build):
    assert read_content_rows(build(data=[*GRID, ["eve", "c", "#N/A"]]))[-1] == ("eve", "c", None)
    with pytest.raises(DataError, match=" 5: the item '#N/A'"):
        read_content_rows(build(data=[*GRID, ["eve", "#N/A", 3]]))


@pytest.mark.parametrize("value", ERROR_VALUES)
def test_ignores_error_cell_in_unused_column(read_content_rows, value):
    grid = [[*GRID[0], "margin"], *([*row, value] for row in GRID[1:])]
    assert read_content_rows(build_workbook(data=grid, other=[[value]])) == [
        ("ann", "a", 4),
        ("bob", "b", 2),
    ]


@both_formats
@pytest.mark.parametrize("implicit", [False, True])
def test_error_cell_in_wide_sheet_is_bad_row(read_from_content, build, implicit):
    content = build(data=[["user", "a", "b"], ["ann", 4, "#N/A"], ["bob", "#REF!", 2]])
    with pytest.raises(DataError, match=r" 4, item 'a': .*#REF!"):
        read_from_content(content, wide=True, implicit=implicit)
    assert len(read_from_content(content, wide=True, implicit=implicit, skip_bad_rows=True)) == 2
    for grid in [["user", "a"], ["#REF!", 4]], [["user", "#REF!"], ["ann", 4]]:
        with pytest.raises(DataError, match="'#REF!' is a spreadsheet error value"):
            read_from_content(build(data=grid), wide=True, implicit=implicit)


def test_default_sheet_applies_only_if_present():
    def get_sheet(content, **options):
        return open_table(io.BytesIO(content), DetectionOptions(**options)).sheet

    content = build_workbook(May=GRID, June=GRID)
    assert get_sheet(content, default_sheet="june") == "June"
    assert get_sheet(content, default_sheet="June", sheet="May") == "May"
    assert get_sheet(build_workbook(July=GRID), default_sheet="June") == "July"
    with pytest.raises(DataError, match="`sheet`"):
        get_sheet(content, default_sheet="July")


def test_rejects_csv_lines_in_one_column(read_content_rows):
    with pytest.raises(DataError, match="column"):
        read_content_rows(build_workbook(data=[["user,item"], ["ann,a"], ["bob,b"]]))
