"""`EventLog`, `Histories` and `Dataset` against row-by-row reference implementations."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.io.read import read_dataset


def generate_events(seed, count=200):
    """A log with repeated pairs, ties in time and unrated events. The weight is the input row."""
    rng = np.random.default_rng(seed)
    return EventLog(
        rng.integers(9, size=count, dtype=np.int32),
        rng.integers(12, size=count, dtype=np.int32),
        rng.choice([1, 3, 5, np.nan], count).astype(np.float32),
        rng.integers(4, size=count) if seed % 2 else None,
        n_users=10,
        n_items=12,
        weights=np.arange(count, dtype=np.float32),
    )


@pytest.fixture(params=range(4))
def events(request):
    return generate_events(request.param)


def list_pairs(rows):
    return list(zip(rows.users.tolist(), rows.items.tolist(), strict=True))


def get_timestamp(events, row):
    return 0 if events.timestamps is None else events.timestamps[row]


def test_pair_is_represented_by_its_latest_rated_event(events):
    def get_priority(row):
        return not np.isnan(events.ratings[row]), get_timestamp(events, row), row

    pairs = list_pairs(events)
    expected_rows = sorted(
        {pairs[row]: row for row in sorted(range(len(events)), key=get_priority)}.values()
    )
    actual = events.aggregate_pairs()
    assert list_pairs(actual) == [pairs[row] for row in expected_rows]
    np.testing.assert_array_equal(actual.ratings, events.ratings[expected_rows])


def test_pair_keys_do_not_overflow_in_a_large_catalog():
    users, items = np.array([0, 2**16, 0], np.int32), np.array([7, 7, 7], np.int32)
    events = EventLog(users, items, np.ones(3), None, 2**17, 2**16)
    assert events.is_latest.tolist() == [False, True, True]


def test_log_without_repeats_shares_its_arrays_with_its_pairs(events):
    distinct = events.select_rows(events.is_latest)
    assert distinct.is_latest is None
    assert distinct.aggregate_pairs().items is distinct.items


def test_pair_indices_map_to_all_their_events(events):
    pairs, event_pairs = list_pairs(events.aggregate_pairs()), list_pairs(events)
    pair_indices = np.array([5, 0, 5, 9])
    indptr, rows = events.find_pair_events(pair_indices)
    for pair_index, actual in zip(pair_indices, np.split(rows, indptr[1:-1]), strict=True):
        assert actual.tolist() == [r for r, p in enumerate(event_pairs) if p == pairs[pair_index]]
    pair_mask = np.arange(len(pairs)) % 3 == 0
    assert events.expand_pair_values(pair_mask).tolist() == [
        pair_mask[pairs.index(p)] for p in event_pairs
    ]


def test_concatenation_fills_optional_columns_and_drops_partial_timestamps():
    first, second = generate_events(1, 3), replace(generate_events(0, 2), weights=None, n_users=20)
    actual = first.concatenate(second)
    np.testing.assert_array_equal(actual.weights, [0, 1, 2, np.nan, np.nan])
    assert (actual.timestamps, actual.baskets, actual.n_users) == (None, None, 20)
    assert first.concatenate(first).timestamps.tolist() == 2 * first.timestamps.tolist()


def test_histories_are_ordered_by_time_then_input_row(events):
    user_indices = np.array([3, -1, 9, 0, 3])
    actual = Histories.from_events(events).select_rows(user_indices).sort_by_time()
    for user, rows in zip(
        user_indices, np.split(actual.weights, actual.events.indptr[1:-1]), strict=True
    ):
        expected = sorted(
            np.flatnonzero(events.users == user), key=lambda row: get_timestamp(events, row)
        )
        assert rows.tolist() == expected
    assert actual.events.indices.tolist() == events.items[actual.weights.astype(int)].tolist()


def test_history_matrix_has_the_aggregated_pairs(events):
    histories, expected = Histories.from_events(events), events.aggregate_pairs().by_user
    for actual in histories.matrix, histories.to_events().aggregate_pairs().by_user:
        np.testing.assert_equal(
            (actual.indptr, actual.indices, actual.values),
            (expected.indptr, expected.indices, expected.values),
        )


def test_histories_reject_a_column_of_another_length(events):
    with pytest.raises(ValueError, match="timestamps has 3 values for 200 events"):
        Histories(events.by_user, timestamps=np.arange(3))


def test_reader_keeps_repeats_and_subsecond_times():
    times = ["2024-01-01 00:00:00.75", "2024-01-01 00:00:00.25", "2024-01-02 00:00:00.00"]
    dataset = read_dataset(
        pl.DataFrame(
            {"user": ["a", "a", "b"], "item": ["x", "x", "y"], "rating": [2, 5, 4], "time": times}
        )
    )
    assert (dataset.events.timestamps - 1_704_067_200_000_000).tolist() == [
        750_000,
        250_000,
        86_400_000_000,
    ]
    assert dataset.interactions.ratings.tolist() == [2, 4]


def test_selected_pairs_keep_their_events_and_attributes():
    table = pl.DataFrame({"user": list("abab"), "item": list("xyxz"), "rating": [1, 2, 3, 4]})
    dataset = read_dataset(table).with_titles(
        pl.DataFrame({"item": list("zx"), "title": list("ZX")})
    )
    for pairs in np.array([False, True, True]), np.array([1, 2]):
        actual = dataset.select_pairs(pairs)
        assert actual.events.ratings.tolist() == [1, 3, 4]
        assert actual.items.ids.to_list() == ["x", "z"]
        assert actual.item_attributes.get_column("title").values.to_list() == ["X", "Z"]
        assert (actual.scale.low, actual.scale.high) == (3, 4)
