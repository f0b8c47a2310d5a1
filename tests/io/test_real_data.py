"""Published files, read with no options."""

import pytest

from reflectrec.io.read import read_dataset, read_titles


@pytest.mark.parametrize(
    ("name", "counts", "scale"),
    [
        ("ml-1m/ratings.parquet", (1_000_209, 6_040, 3_706), [1, 5]),
        ("ml-100k/u.data", (100_000, 943, 1_682), [1, 5]),
        ("ml-100k/u1.base", (80_000, 943, 1_650), [1, 5]),
        ("ml-100k/u1.test", (20_000, 459, 1_410), [1, 5]),
        ("ml-latest-small/ratings.csv", (100_836, 610, 9_724), [0.5, 5]),
        ("jester/ratings.parquet", (1_810_455, 24_983, 100), [-9.95, 10]),
        ("book-crossing/ratings.parquet", (433_668, 77_805, 185_968), [1, 10]),
        ("filmtrust/ratings.txt", (35_494, 1_508, 2_071), [0.5, 4]),
        ("gowalla/train.parquet", (810_128, 29_858, 40_981), None),
        ("gowalla/test.parquet", (217_242, 29_858, 38_546), None),
        ("citeulike/pairs.parquet", (204_986, 5_551, 16_980), None),
    ],
)
def test_ratings_have_their_published_counts(real_data, name, counts, scale):
    summary = read_dataset(real_data / name).summary
    assert (summary["rows"], summary["users"], summary["items"]) == counts
    assert summary["scale"] == scale


@pytest.mark.parametrize(
    ("name", "counts", "roles"),
    [
        ("ml-100k", (100_000, 943, 1_682), {"rating", "time"}),
        ("ml-1m", (1_000_209, 6_040, 3_706), {"rating", "time"}),
        ("amazon-beauty", (198_502, 22_363, 12_101), {"rating", "time"}),
        ("movietweetings-100k", (100_000, 16_554, 10_506), {"rating", "time"}),
        ("online-retail", (541_909, 4_372, 4_070), {"time", "event", "weight", "basket"}),
        ("retailrocket-small", (92_487, 3_431, 8_885), {"event"}),
        ("lastfm-hetrec", (92_834, 1_892, 17_632), {"weight"}),
    ],
)
def test_event_logs_have_their_published_counts(real_data, name, counts, roles):
    dataset = read_dataset(real_data / name / "interactions.parquet")
    is_session = dataset.users.is_session
    assert (len(dataset.events), (~is_session).sum(), len(dataset.items)) == counts
    assert is_session[dataset.events.users].sum() == (135_080 if "basket" in roles else 0)
    assert dataset.reading["columns"].keys() == {"user", "item", *roles}


@pytest.mark.parametrize(
    ("name", "count", "item"),
    [
        ("ml-1m/movies.dat", 3_883, "73"),
        ("ml-100k/u.item", 1_682, "543"),
        ("ml-latest-small/movies.csv", 9_742, "73"),
    ],
)
def test_titles_keep_their_accents_and_commas(real_data, name, count, item):
    titles = dict(read_titles(real_data / name).rows())
    assert (len(titles), titles[item]) == (count, "Misérables, Les (1995)")
