"""Adjacency lists: on each line a user, then that user's items."""

import gzip

import pytest

import reflectrec as rr
from reflectrec.errors import DataError

LENGTHS = 4, 4, 7, 4, 9, 5, 4, 12
ITEMS_BY_USER = {
    user: [100 + (5 * user + 7 * index) % 40 for index in range(LENGTHS[user % 8])]
    for user in range(24)
}


def format_lists(items_by_user):
    return "".join(f"{user} {' '.join(map(str, items))}\n" for user, items in items_by_user.items())


def list_pairs(items_by_user):
    return sorted((str(user), str(item)) for user, items in items_by_user.items() for item in items)


TEXT = format_lists(ITEMS_BY_USER)
VARIANTS = {
    "plain": TEXT,
    "trailing spaces and CRLF": TEXT.replace("\n", " \r\n"),
    "tabs": TEXT.replace(" ", "\t"),
    "a tab after the user": "".join(line.replace(" ", "\t", 1) for line in TEXT.splitlines(True)),
    "users without items": f"98\n{TEXT}99 ",
    "comments and blank lines": "# Gowalla\n\n" + TEXT.replace("\n", "\n\n# next\n", 1),
    "a header": f"user items\n{TEXT}",
    "gzip": gzip.compress(TEXT.encode()),
    "utf-16": TEXT.encode("utf-16"),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_reads_adjacency_lists(read_from_content, content):
    dataset = read_from_content(content)
    assert sorted(dataset.to_frame().rows()) == list_pairs(ITEMS_BY_USER)
    assert [dataset.summary[key] for key in ("rows", "users", "items")] == [147, 24, 37]


@pytest.mark.parametrize(
    "items_by_user",
    [
        {0: range(100_000), 1: range(5), 2: range(9000)},
        {0: [0, 1, 2, 3], 1: [1, 2], 2: [0, 2, 3, 4, 5]},
        {user: range(user, user + 20) for user in range(30)},
        {user: range(100, 102 + (user > 400) * (user % 7)) for user in range(800)},
        {f"u{user}": [f"i{item}" for item in items] for user, items in ITEMS_BY_USER.items()},
    ],
    ids=["long lines", "small IDs", "one length", "sorted by length", "text IDs"],
)
def test_detects_lists_of_any_length(read_content_rows, items_by_user):
    assert sorted(read_content_rows(format_lists(items_by_user))) == list_pairs(items_by_user)


@pytest.mark.parametrize("user_count", [4, 20])
@pytest.mark.parametrize("suffix", ["", " 4", " 4 1700000000", " 1700000000"])
def test_table_with_malformed_rows_is_not_adjacency(read_from_content, user_count, suffix):
    lines = [f"{row % user_count} {100 + row}{suffix}" for row in range(20)]
    lines[3] += " 5 6 7"
    lines[9] += " 5"
    lines[12] = "7"
    with pytest.raises(DataError, match=r"line 4: .* columns where the table has"):
        read_from_content("\n".join(lines))


def test_table_with_optional_columns_is_not_adjacency(read_from_content):
    lines = [f"{row} {100 + row} {1 + row % 5}" + " 1700000000" * (row % 2) for row in range(20)]
    assert read_from_content("\n".join(lines)).scale.high == 5


def test_column_option_declares_a_table(read_content_rows):
    text = format_lists({user: range(user, user + 20) for user in range(30)})
    assert len(read_content_rows(text, item_col=2, implicit=True)) == 30


def test_bad_line_is_reported_once(read_from_content):
    text = TEXT.replace("\n", "\n50 100,101 102\n", 1)
    with pytest.raises(DataError, match="line 2: '50 100,101 102' is not a user followed by"):
        read_from_content(text)
    summary = read_from_content(text, skip_bad_rows=True).summary
    assert (summary["rows"], summary["users"], summary["dropped"]) == (147, 24, {"bad rows": 1})


@pytest.mark.parametrize(
    ("content", "row_count"),
    [
        ("0 1 2\n", 2),
        ("0 1 2\n1 3 4\n2 4 5\n", 6),
        ("0 138\n1\n2 139\n", 2),
        (format_lists({user: [200 + user, 300 + user, 400] for user in range(24)}), 72),
        ("0 1 1700000000\n1 2 1700000001\n", 2),
        ("0 201 5\n0 202 4\n1 201 3\n", 3),
        ("user,item\n0,1\n", 1),
    ],
)
def test_update_reads_short_lines_as_in_training(write_file, tmp_path, content, row_count):
    rr.train(write_file(TEXT), "popular").save(tmp_path / "m.rrec")
    model = rr.load(tmp_path / "m.rrec").update(write_file("user,item\n90,100\n"))
    assert model.update(write_file(content)).info()["rows"] == 148 + row_count


def test_evaluate_reads_short_test_lines(write_file):
    test_items = {user: [100 + (5 * user + 7 * n) % 40 for n in (13, 14)] for user in range(24)}
    result = rr.evaluate(write_file(TEXT), "popular", test=write_file(format_lists(test_items)))
    assert result["data"]["rows"] == 48
