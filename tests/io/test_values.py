"""Ratings, scales, times and repeated pairs."""

from datetime import UTC, datetime

import numpy as np
import pytest

from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.errors import DataError, SettingsError

RATINGS = [1, 2, 3, 3, 4, 4, 4, 5, 5, 5] * 5
MIDNIGHT_SECONDS = int(datetime(2024, 1, 31, tzinfo=UTC).timestamp())
EVENING_SECONDS = MIDNIGHT_SECONDS + 18 * 3600 + 5 * 60


def build_rating_csv(values, header="user;item;rating\n"):
    return header + "".join(f"{n % 7};{n};{value}\n" for n, value in enumerate(values))


def build_time_csv(*times):
    return "user;item;date\n" + "".join(f"1;{n};{time}\n" for n, time in enumerate(times))


@pytest.mark.parametrize(
    ("values", "outlier"),
    [
        ([*RATINGS, 55], 55),
        ([4, 5, 3, 55], 55),
        ([*RATINGS, 11], 11),
        ([*RATINGS, 45, 99, -99], 45),
        ([*RATINGS, -1, -1], -1),
        ([*RATINGS * 30, 7], 7),
        ([99] * 200 + RATINGS, 99),
        ([*np.linspace(-10, 10, 80).round(2), *[99] * 30], 99),
        ([*range(101), 999], 999),
        ([*np.linspace(0, 1, 60).round(3), 55], 55),
    ],
)
@pytest.mark.parametrize("header", ["user;item;rating\n", ""])
def test_rejects_rating_outlier(read_from_content, values, outlier, header):
    with pytest.raises(DataError, match=f"line .* the rating '{outlier}' is far from the others"):
        read_from_content(build_rating_csv(values, header))


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 10],
        [1, 1000],
        [1, 250, 1000, 500],
        [10, 20, 100],
        [-10, 9, 10, 8],
        [-1, 0, 1, 2, 3],
        [3] * 9,
        [1] + [5] * 2000,
        [1, 2] * 3 + [4, 5] * 900,
        list(np.random.default_rng(0).integers(1, 1001, 12)),
    ],
)
def test_scale_is_range_of_ratings_without_outliers(read_from_content, values):
    assert read_from_content(build_rating_csv(values)).summary["scale"] == [
        min(values),
        max(values),
    ]


def test_scale_or_missing_rating_resolves_outlier(read_from_content):
    text = build_rating_csv([*RATINGS, 99])
    assert read_from_content(text, scale=(0, 100)).summary["scale"] == [0, 100]
    summary = read_from_content(text, missing_rating=["99.0"]).summary
    assert (summary["scale"], summary["unrated"], summary["rows"]) == ([1, 5], 1, 51)
    assert (
        read_from_content(build_rating_csv([4, "skip"]), missing_rating="Skip").summary["unrated"]
        == 1
    )
    with pytest.raises(DataError, match="line 52: the rating '99' is outside the scale, 1 to 5"):
        read_from_content(text, scale=(1, 5))
    with pytest.raises(SettingsError, match="`scale`"):
        read_from_content(text, scale=(5, 1))


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).zipf(1.8, 300),
        np.random.default_rng(0).geometric(0.6, 300),
        np.random.default_rng(0).integers(1, 400, 300),
        np.random.default_rng(0).uniform(1, 90, 300).round(2),
        [0.99, 4.99, 9.99, 2.49] * 9,
    ],
)
def test_unnamed_counts_and_prices_are_not_ratings(read_from_content, values):
    with pytest.raises(DataError, match=r"`rating_col=3`.*`implicit=True`"):
        read_from_content(build_rating_csv(values, ""))
    assert read_from_content(build_rating_csv(values, ""), implicit=True).scale is None


@pytest.mark.parametrize(
    "values", [RATINGS, [0, 1, 0, 0], range(11), range(101), np.linspace(-10, 10, 77).round(2)]
)
def test_regular_third_column_is_rating(read_from_content, values):
    assert read_from_content(build_rating_csv(values, "")).interactions.ratings.tolist() == list(
        values
    )


def test_parses_rating_notations(read_from_content):
    texts = ["−2", "+1", "4e0", "3½", "4 out of 5", "", "NA", "n/a", "NaN", "-"]
    expected = [-2, 1, 4, 3.5, 4] + [np.nan] * 5
    np.testing.assert_array_equal(
        read_from_content(build_rating_csv(texts)).interactions.ratings, expected
    )
    assert read_from_content(
        build_rating_csv(["Yes", "no", "TRUE"])
    ).interactions.ratings.tolist() == [1, 0, 1]
    assert read_from_content(build_rating_csv(["4,500", "3"])).interactions.ratings.tolist() == [
        4.5,
        3,
    ]
    for ambiguous in ["250", "40", "1,000"], ["250", "40", "1.000"], ["4/5", "3/5", "4/10"]:
        with pytest.raises(DataError, match=r"line 4: .* is ambiguous"):
            read_from_content(build_rating_csv(ambiguous))


def test_data_without_numeric_column_is_implicit(read_from_content):
    for text in (
        "user,item\n1,2\n",
        "1,2,1700000000\n",
        ",user,item,event,timestamp\n0,1,2,view,1700000000\n",
        "user,item,rating\n1,2,\n",
    ):
        assert read_from_content(text).summary["scale"] is None


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *((str(EVENING_SECONDS * 1000**power), EVENING_SECONDS) for power in range(4)),
        (f"{EVENING_SECONDS}.25", EVENING_SECONDS + 0.25),
        (f"{EVENING_SECONDS:,}", EVENING_SECONDS),
        ("20240131", MIDNIGHT_SECONDS),
        ("20240131180500", EVENING_SECONDS),
        ("45322", MIDNIGHT_SECONDS),
        ("2024-01-31", MIDNIGHT_SECONDS),
        ("2024/1/31", MIDNIGHT_SECONDS),
        ("31.01.2024", MIDNIGHT_SECONDS),
        ("1/31/24", MIDNIGHT_SECONDS),
        ("31-01-24", MIDNIGHT_SECONDS),
        ("31-Jan-2024", MIDNIGHT_SECONDS),
        ("January 31st, 2024", MIDNIGHT_SECONDS),
        ("01 31, 2024", MIDNIGHT_SECONDS),
        ("2024年1月31日", MIDNIGHT_SECONDS),
        ("2024-01-31 18:05", EVENING_SECONDS),
        ("2024-01-31 18:05:00 UTC", EVENING_SECONDS),
        ("2024-01-31T18:05:00.250Z", EVENING_SECONDS + 0.25),
        ("2024-01-31T23:35:00+05:30", EVENING_SECONDS),
        ("2024-01-31 13:05:00-0500", EVENING_SECONDS),
        ("1/31/2024 6:05:00 PM", EVENING_SECONDS),
        ("Wed, 31 Jan 2024 18:05:00 GMT", EVENING_SECONDS),
        ("Wed Jan 31 10:05:00 -0800 2024", EVENING_SECONDS),
    ],
)
def test_parses_time_notations(read_from_content, text, seconds):
    timestamps = read_from_content(build_time_csv(text)).interactions.timestamps
    assert timestamps.tolist() == [round(seconds * MICROSECONDS_PER_SECOND)]


def test_ambiguous_dates_require_date_order(read_from_content):
    with pytest.raises(DataError, match=r"'01/02/2024'.*`date_order='dmy'`"):
        read_from_content(build_time_csv("01/01/2024", "01/02/2024"))
    february = (MIDNIGHT_SECONDS + 86_400) * MICROSECONDS_PER_SECOND
    assert (
        read_from_content(build_time_csv("01/02/2024"), date_order="dmy").interactions.timestamps[0]
        == february
    )
    assert (
        read_from_content(build_time_csv("02/01/2024"), date_order="mdy").interactions.timestamps[0]
        == february
    )
    assert (
        read_from_content(build_time_csv("01/02/2024", "31/01/2024")).interactions.timestamps[0]
        == february
    )
    assert (
        read_from_content(build_time_csv("01/02/2024"), time_col="none").interactions.timestamps
        is None
    )
    with pytest.raises(DataError, match="line 4: the time '01/31/2024'"):
        read_from_content(build_time_csv("30/01/2024", "31/01/2024", "01/31/2024"))
    with pytest.raises(DataError, match="line 3: the time '2024-02-30'"):
        read_from_content(build_time_csv("2024-01-31", "2024-02-30"))


def test_combines_date_and_time_of_day_columns(read_content_rows):
    assert read_content_rows("user,item,date,time\n1,2,2024-01-31,18:05\n") == [
        ("1", "2", EVENING_SECONDS)
    ]
    assert read_content_rows("1 2 4 2024-01-31 18:05:00\n") == [("1", "2", 4, EVENING_SECONDS)]


def test_repeated_pair_uses_latest_rating(read_from_content):
    text = (
        f"user,item,rating,time\n1,1,5,{MIDNIGHT_SECONDS}900\n1,1,1,{MIDNIGHT_SECONDS}100\n"
        f"1,1,,{MIDNIGHT_SECONDS + 9}000\n1,2,2,\n"
    )
    dataset = read_from_content(text)
    assert dataset.to_frame().rows() == [
        ("1", "1", 5, MIDNIGHT_SECONDS),
        ("1", "2", 2, MIDNIGHT_SECONDS),
    ]
    assert dataset.summary["dropped"] == {"repeated pairs": 1}


def test_repeated_pair_without_times_uses_last_row(read_content_rows):
    rng = np.random.default_rng(0)
    table = [(str(u), str(i), r % 5 + 1) for u, i, r in rng.integers(0, 40, (900, 3))]
    last_indices = {row[:2]: index for index, row in enumerate(table)}
    text = "".join("{},{},{}\n".format(*row) for row in table)
    assert read_content_rows(text) == [table[index] for index in sorted(last_indices.values())]


def test_ignore_user_removes_rows_and_ids(read_from_content):
    dataset = read_from_content(
        "user,item,rating\nguest,9,oops\n1,2,3\n42,8,99\n", ignore_user=["guest", 42]
    )
    assert (dataset.users.ids.to_list(), dataset.items.ids.to_list()) == (["1"], ["2"])
    assert dataset.summary["dropped"] == {"rows of ignored users": 2}


@pytest.mark.parametrize(
    "sheet",
    [
        "user,10,30\n1,4.5,2\n2,3,\n",
        ",10,30\n1,4.5,2\n2,3\n",
        "Survey;;\n\nName;10;30\n1;4,5;2\n;;\n2;3;n/a\nAverage;3,75;2\n",
        "10,30,Average,User,Notes\n4.5,2,3.25,1,ok\n3,,3,2,\n",
        ",user,10,30\n0,1,4.5,2\n1,2,3,\n",
        "Timestamp,Your name,10,30\n2024-01-31,1,4.5,2\n2024-01-31,2,3,\n",
        '"10" "30"\n"1" 4.5 2\n"2" 3 NA\n',
    ],
)
def test_reads_wide_table(read_content_rows, sheet):
    assert read_content_rows(sheet, wide=True) == [("1", "10", 4.5), ("1", "30", 2), ("2", "10", 3)]


def test_wide_table_zeros_and_invalid_cells(read_content_rows):
    sheet = "user,a,b\n1,4,0\n2,0,5\n"
    with pytest.raises(DataError, match="`missing_rating=0`"):
        read_content_rows(sheet, wide=True)
    assert read_content_rows(sheet, wide=True, missing_rating=0) == [("1", "a", 4), ("2", "b", 5)]
    assert read_content_rows(sheet, wide=True, implicit=True) == [("1", "a"), ("2", "b")]
    assert read_content_rows("user,a,b\n1,x,\n2,,X\n", wide=True, implicit=True) == [
        ("1", "a"),
        ("2", "b"),
    ]
    assert len(read_content_rows(sheet, wide=True, scale=(0, 5))) == 4
    with pytest.raises(DataError, match="line 3, item 'b': the rating 'x'"):
        read_content_rows("user,a,b\n1,4,\n2,,x\n", wide=True)


@pytest.mark.parametrize("prefix", ["u", " é", "a-rather-long-identifier-"])
def test_long_column_of_text_ids_reads_like_short_one(prefix, read_content_rows, monkeypatch):
    rows = (f"{prefix}{number % 97},{number * 10**12 % 89},{number % 5}" for number in range(500))
    content = "\n".join(["user,item,rating", *rows, ",1,2"])
    expected = read_content_rows(content, skip_bad_rows=True)
    monkeypatch.setattr("reflectrec.io.dictionary_column._MAX_CATEGORICAL_ROWS", 10)
    assert read_content_rows(content, skip_bad_rows=True) == expected
