"""The layouts of common exports, and values that leave the fast path after the sampled rows."""

from datetime import datetime

import pytest

from reflectrec.errors import DataError
from reflectrec.io.layout import SAMPLE_ROW_COUNT
from reflectrec.io.read import read_history

GRID = "user,item,rating\nu,a,1\nu,b,\nv,a,\nv,b,5\n"
ROW_COUNT = SAMPLE_ROW_COUNT + 50


def get_role_names(dataset):
    return {role: column["name"] for role, column in dataset.reading["columns"].items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "user_id,click_article_id,click_timestamp\n0,50,1700000000000\n",
            {"user": "user_id", "item": "click_article_id", "time": "click_timestamp"},
        ),
        (
            "session_id,clicked_item,viewed_at\ns0,p0,1700000000\n",
            {"user": "session_id", "item": "clicked_item", "time": "viewed_at"},
        ),
        (
            "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem price,"
            "Lineitem sku\n#1001,a@example.com,paid,2024-04-01 10:00:00 -0400,1,Thing,9.50,SKU-0\n",
            {"user": "Email", "item": "Lineitem sku", "time": "Created at"}
            | {"weight": "Lineitem quantity", "basket": "Name"},
        ),
        (
            "event_name,user_pseudo_id,user_id,item_id\nview_item,1.2,m0,a\nview_item,1.3,,a\n",
            {"user": "user_pseudo_id", "item": "item_id", "event": "event_name"},
        ),
        ("anonymous_id,user_id,item_id\nx,m0,a\n", {"user": "user_id", "item": "item_id"}),
        ("user,item,release_date\nu,a,1999-01-01\n", {"user": "user", "item": "item"}),
        (
            "1,2268318,2520377,pv,1511544070\n1,2333346,2520771,buy,1511561733\n",
            {"user": "column 1", "item": "column 2", "event": "column 4", "time": "column 5"},
        ),
    ],
)
def test_detects_roles_of_exports(read_from_content, text, expected):
    assert get_role_names(read_from_content(text)) == expected


@pytest.mark.parametrize("time_format", ["2024-03-01T09:00:1{}.100Z", "170000000{}"])
def test_times_may_precede_items(read_from_content, time_format):
    text = "".join(f"{n // 2},{time_format.format(n)},70010{n % 3},0\n" for n in range(6))
    with pytest.raises(DataError, match="`implicit=True`"):
        read_from_content(text)
    expected = {"user": "column 1", "item": "column 3", "time": "column 2"}
    assert get_role_names(read_from_content(text, implicit=True)) == expected


def test_isbns_are_not_times(read_from_content):
    text = "1,1558746218,5\n2,1558746226,3\n2,1558746234,4\n"
    assert get_role_names(read_from_content(text))["item"] == "column 2"


@pytest.mark.parametrize(
    "text", ["2,99,0.22,99,5.06\n1,99,99,-3.56,99\n", "ann,4,5,3\nbob,3,4,5\n", "1,4,,2\n2,,3,1\n"]
)
def test_wide_table_needs_header(read_from_content, text):
    with pytest.raises(DataError, match=r"no header .* no ID column"):
        read_from_content(text, wide=True, missing_rating=99)


def test_wide_header_may_number_items(read_from_content):
    assert len(read_from_content("Wer,1,2,3\nann,1,2,3\n", wide=True)) == 3


@pytest.mark.parametrize(
    ("text", "options"),
    [(GRID, {}), (GRID, {"implicit": True}), (GRID.replace("rating", "plays"), {})],
)
def test_blank_in_full_grid_is_dropped(read_from_content, text, options):
    dataset = read_from_content(text, **options)
    assert dataset.to_frame().select("user", "item").rows() == [("u", "a"), ("v", "b")]
    assert dataset.reading["dropped"] == {"blank cells of a full grid": 2}


def test_blank_outside_full_grid_is_kept(read_from_content, write_file):
    assert len(read_from_content(GRID + "w,a,3\n")) == 5
    assert len(read_history(write_file("user,item,rating\nu,a,1\nu,b,\n"))) == 2


def test_epoch_milliseconds_are_kept(read_from_content):
    events = read_from_content("user,item,timestamp\ns,a,1700000000100\n").events
    assert events.timestamps.tolist() == [1_700_000_000_100_000]


@pytest.mark.parametrize("last_id", ["007", "+7", "-0", "x", "9" * 12, "9" * 25])
def test_late_id_keeps_its_text(read_from_content, last_id):
    dataset = read_from_content("user,item\n" + "7,1\n0,1\n" * ROW_COUNT + f"{last_id},1\n")
    assert set(dataset.users.ids) == {"0", "7", last_id}


@pytest.mark.parametrize(
    "first",
    ["T10:00:00Z", " 10:00", "T10:00:00.250+05:30", " 10:00:00-0400", " 10:00:00.000001+02"],
)
@pytest.mark.parametrize("last", ["T11:00:00Z", "T11:00:00.5-03:30", " 11:00:00+01:07"])
def test_iso_formats_may_be_mixed(read_from_content, first, last):
    times = [f"2024-01-31{first}"] * ROW_COUNT + [f"2024-01-31{last}"]
    events = read_from_content("user,item,time\n" + "".join(f"1,1,{t}\n" for t in times)).events
    for row in 0, -1:
        expected = datetime.fromisoformat(times[row] + "Z" * (times[row][-6:] == " 10:00"))
        assert events.timestamps[row] == round(expected.timestamp() * 1e6)


@pytest.mark.parametrize("time", ["1700000000", "2024-01-31T10:00:00Z"])
@pytest.mark.parametrize("value", ["soon", "2024-02-31T10:00:00Z", "2024-01-31T25:00:00Z"])
def test_late_invalid_time_is_bad_row(read_from_content, time, value):
    text = "user,item,event,time\n" + f"1,1,view,{time}\n" * ROW_COUNT + f"1,1,view,{value}\n"
    with pytest.raises(DataError, match=f"line {ROW_COUNT + 2}: the time '{value}'"):
        read_from_content(text)


@pytest.mark.parametrize("item", ["a", '"a,b"'])
def test_short_row_is_found_among_empty_last_cells(read_from_content, item):
    text = "user,item,event,order_id\n" + f"1,{item},view,\n" * 2000
    assert len(read_from_content(text).events) == 2000
    with pytest.raises(DataError, match=r"line 2002: .* has 3 columns where the table has 4"):
        read_from_content(text + f"1,{item},view\n")
