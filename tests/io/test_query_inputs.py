"""Pairs, histories, titles and lists of items."""

import pandas as pd
import pytest

from reflectrec.errors import DataError
from reflectrec.io.histories import ANONYMOUS_USER
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import (
    read_history,
    read_item_filter,
    read_pairs,
    read_titles,
)

FIVE_STAR_OPTIONS = ReadOptions(scale=(1, 5))


@pytest.mark.parametrize(
    "text",
    [
        "2,10\n1,007\n2,10\n",
        "Movie ID;price;User ID\n10;3;2\n\n007;;1\n10;x;2\n",
        "2 10 55\n1 007 4\n2 10 1\n",
        "10:\n2\n007:\n1\n10:\n2\n",
    ],
)
def test_pairs_keep_their_order_and_repeats(write_file, text):
    assert read_pairs(write_file(text)).rows() == [("2", "10"), ("1", "007"), ("2", "10")]


def test_pairs_include_timestamps(write_file):
    assert read_pairs(write_file("1\t2\t4\t900000000\n")).rows() == [("1", "2", 900000000 * 10**6)]
    assert read_pairs(write_file("2:\n1,2005-09-06\n")).rows() == [("1", "2", 1125964800 * 10**6)]


def test_pairs_ignore_skip_bad_rows(write_file):
    assert read_pairs(write_file("user,item\n")).rows() == []
    with pytest.raises(DataError, match=r"line 3: '2,' has no item\. Correct it\.$"):
        read_pairs(write_file("user,item\n1,2\n2,\n"), ReadOptions(skip_bad_rows=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("item,rating\n10,5\n30,1\n", [(ANONYMOUS_USER, "10", 5), (ANONYMOUS_USER, "30", 1)]),
        ("10 5\n30 1\n", [(ANONYMOUS_USER, "10", 5), (ANONYMOUS_USER, "30", 1)]),
        ("Toy Story 2;4,5\n", [(ANONYMOUS_USER, "Toy Story 2", 4.5)]),
        ("10,5,900000000\n", [(ANONYMOUS_USER, "10", 5, 900000000)]),
        ("id,title,stars\n10,Up,5\n", [(ANONYMOUS_USER, "10", 5)]),
        ("movieId\n10\n", [(ANONYMOUS_USER, "10")]),
        ("10\n30\n", [(ANONYMOUS_USER, "10"), (ANONYMOUS_USER, "30")]),
        (
            "Toy Story\nThe Matrix\n",
            [(ANONYMOUS_USER, "Toy Story"), (ANONYMOUS_USER, "The Matrix")],
        ),
        ("7,10\n7,30\n", [("7", "10"), ("7", "30")]),
        ("7,10,5\n8,10,1\n", [("7", "10", 5), ("8", "10", 1)]),
        ("taster,item,rating\nann,10,5\nbob,30,1\n", [("ann", "10", 5), ("bob", "30", 1)]),
    ],
)
def test_reads_history_files(write_file, text, expected):
    assert read_history(write_file(text), FIVE_STAR_OPTIONS).to_frame().rows() == expected


def test_rejects_off_scale_or_ambiguous_history_file(write_file):
    with pytest.raises(DataError, match="line 2: the rating '55' is outside the scale"):
        read_history(write_file("10,5\n30,55\n"), FIVE_STAR_OPTIONS)
    with pytest.raises(DataError, match="`user_col`"):
        read_history(write_file("item,rating,who\n10,5,ann\n10,1,bob\n"), FIVE_STAR_OPTIONS)


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n1,"Misérables, Les",Drama|War\n2,Up,Fun|Sad\n',
        '1,"Misérables, Les",Drama|War\n2,Up,Fun|Sad\n',
        "1::Misérables, Les::Drama|War\n2::Up::Fun|Sad\n".encode("cp1252"),
        "1|Misérables, Les|01-Jan-1995||0|1\n2|Up|01-Jan-2009||1|0\n",
        "1,1995,Misérables, Les\n2,2009,Old\n2,2009,Up\n",
        "id,name\n1,Misérables, Les\n2,Old\n2,Up\n3,\n",
        "Year;Title;SKU;Brand name\n1995; Mise\u0301rables, Les ;1;A\n2009;Up;2;B\n",
        'item_id:token\tmovie_title:token_seq\n1\tMisérables, Les\n2\t"Up"\n',
        '{"1": "Misérables, Les", "2": "Up"}',
    ],
)
def test_reads_title_files(write_file, content):
    assert read_titles(write_file(content)).rows() == [("1", "Misérables, Les"), ("2", "Up")]


def test_preserves_quotes_within_titles(write_file):
    titles = ['"Great Performances" Cats', 'Disc, 12"', "Alien: Resurrection", '"Odd']
    text = "".join(f"{n}::{title}::x\n" for n, title in enumerate(titles))
    assert read_titles(write_file(text))["title"].to_list() == titles


def test_reads_titles_from_python_values():
    for source in {1: "Up"}, pd.Series({1: "Up"}), pd.DataFrame({"title": ["Up"], "item": [1]}):
        assert read_titles(source).rows() == [("1", "Up")]


@pytest.mark.parametrize(
    "text",
    [
        "10\n007\n",
        "\ufeffitem\r\n10\r\n\r\n 007 \r\n",
        "Sold out\n\nitem\n10\n007\n",
        "item,\n10,\n007,\n",
        "id\n10\n007\n",
        "# sold out\n10\n007",
        "10, 007\n",
        "10 007",
        "title,movieId\nUp,10\nHeat,007\n",
        "10,Up\n007,Heat\n",
        '[10, "007"]',
    ],
)
def test_reads_item_lists(write_file, text):
    assert read_item_filter(write_file(text))["item"].to_list() == ["10", "007"]


def test_item_list_may_be_empty_or_contain_titles(write_file):
    assert (
        read_item_filter(write_file("")).rows()
        == read_item_filter(write_file("item\n")).rows()
        == []
    )
    titles = ["Apollo 13", "Misérables, Les", "Up", "Total"]
    assert read_item_filter(write_file("\n".join(titles)))["item"].to_list() == titles
