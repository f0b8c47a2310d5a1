"""Text around a table that the readers do not remove: it must never become a user or an item."""

import polars as pl
import pytest

from reflectrec.data.schema import NO_CONTEXT, ReadContext
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.errors import DataError
from reflectrec.io.read import read_history, read_item_filter, read_pairs, read_titles

UNSUPPORTED_LINES = ["```", "(3 rows)", "// note", "% note"]
JSON_LINES = '{"user": 1, "item": 10}\n{"user": 2, "item": 30}\n'


def create_context(*item_ids):
    return ReadContext(vocabularies={"item": Vocabulary(pl.Series(item_ids))})


@pytest.mark.parametrize("line", UNSUPPORTED_LINES)
@pytest.mark.parametrize("separator", [",", " ", " | "])
@pytest.mark.parametrize("header", ["user,item\n", ""])
def test_trailing_line_is_bad_row(write_file, read_content_rows, line, separator, header):
    text = f"{header}1,10\n1,30\n2,10\n".replace(",", separator) + line
    message = f"line {4 + bool(header)}: .* is not a row of data"
    with pytest.raises(DataError, match=message):
        read_content_rows(text)
    with pytest.raises(DataError, match=message):
        read_pairs(write_file(text))
    assert read_content_rows(text, skip_bad_rows=True) == [("1", "10"), ("1", "30"), ("2", "10")]


@pytest.mark.parametrize("line", UNSUPPORTED_LINES)
@pytest.mark.parametrize("context", [NO_CONTEXT, create_context("10", "30")])
@pytest.mark.parametrize("read_source", [read_history, read_item_filter])
def test_trailing_line_is_not_item_of_list(write_file, line, context, read_source):
    with pytest.raises(DataError, match=r"line 5: .* is not a row of data"):
        read_source(write_file(f" item\n------\n 10\n 30\n{line}\n"), context=context)


@pytest.mark.parametrize("line", UNSUPPORTED_LINES)
def test_trailing_line_is_not_wide_row_or_title(write_file, read_content_rows, line):
    with pytest.raises(DataError, match=r"line 4: .* is not a row of data"):
        read_content_rows(f"user a b\n1 4 5\n2 3 1\n{line}\n", wide=True)
    with pytest.raises(DataError, match=r"line 4: .* is not a row of data"):
        read_titles(write_file(f"item title\n1 Up\n2 Heat\n{line}\n"))


@pytest.mark.parametrize("line", ["```csv", "% user item rating", "% 3 2 2", "// user item rating"])
def test_leading_line_is_skipped_as_title(read_from_content, line):
    dataset = read_from_content(f"{line}\n1 10 4\n1 30 2\n")
    assert dataset.to_frame().rows() == [("1", "10", 4), ("1", "30", 2)]
    assert line in dataset.summary["notes"][0]


@pytest.mark.parametrize("line", UNSUPPORTED_LINES)
def test_known_id_is_never_unsupported(write_file, line):
    actual = read_item_filter(write_file(f"a\n{line}\n"), create_context("a", line))
    assert actual["item"].to_list() == ["a", line]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"```json\n{JSON_LINES}```\n", "not valid JSON.* line 1"),
        (f"// exported\n{JSON_LINES}", "not valid JSON.* line 1"),
        (JSON_LINES.replace("\n", ",\n"), "not valid JSON"),
        ('"user,item,rating"\n"1,10,4"\n"2,30,2"\n', "column"),
        ('"1,10,4"\n"2,30,2"\n', "no item column"),
    ],
)
def test_rejects_wrapped_table(read_content_rows, text, message):
    with pytest.raises(DataError, match=message):
        read_content_rows(text)
