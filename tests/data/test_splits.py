from dataclasses import replace

import numpy as np
import pytest

from reflectrec.data.interactions import Interactions
from reflectrec.data.splits import (
    SPLITTERS,
    KFoldSplitter,
    LastPerUserSplitter,
    RandomSplitter,
    TimeSplitter,
    UserSplitter,
    create_splitter,
)
from reflectrec.errors import DataError, SettingsError


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((60, 40)) < rng.random((60, 1)) ** 2)
    timestamps = rng.integers(50, size=len(users))
    return Interactions(users, items, rng.random(len(users)), timestamps, 60, 40)


@pytest.mark.parametrize("name", SPLITTERS)
def test_split_partitions_rows_independently_of_ratings(name, data):
    splitter = SPLITTERS[name]()
    scrambled = replace(data, ratings=data.ratings[::-1])
    for split, other in zip(
        splitter.generate_splits(data, 3), splitter.generate_splits(scrambled, 3), strict=True
    ):
        row_indices = np.concatenate([split.train, split.test, split.history])
        assert sorted(row_indices) == list(range(len(data)))
        np.testing.assert_equal(vars(split), vars(other))


def test_repeat_equals_split_of_next_seed(data):
    first, second = RandomSplitter(repeats=2).generate_splits(data, seed=4)
    assert len(first.test) == len(data) // 10
    assert set(first.test) != set(second.test)
    np.testing.assert_equal(second.test, next(RandomSplitter().generate_splits(data, seed=5)).test)


def test_folds_test_every_row_once(data):
    test_indices = np.concatenate([split.test for split in KFoldSplitter(7).generate_splits(data)])
    assert sorted(test_indices) == list(range(len(data)))


def test_time_split_trains_only_on_strictly_earlier_rows(data):
    (split,) = TimeSplitter(0.2).generate_splits(data)
    assert data.timestamps[split.train].max() < data.timestamps[split.test].min()
    assert len(split.test) == pytest.approx(0.2 * len(data), rel=0.15)


def test_last_split_tests_latest_rows_and_trains_on_every_user(data):
    (split,) = LastPerUserSplitter(3).generate_splits(data)
    train, test = data.select_rows(split.train), data.select_rows(split.test)
    np.testing.assert_equal(test.user_counts, np.where(data.user_counts > 3, 3, 0))
    for user in np.unique(test.users):
        assert (
            train.timestamps[train.users == user].max() <= test.timestamps[test.users == user].min()
        )


def test_user_split_excludes_test_users_from_training(data):
    (split,) = UserSplitter(0.5, given=4).generate_splits(data)
    train, test, history = (data.select_rows(part).user_counts for part in vars(split).values())
    is_test_user = test > 0
    assert not train[is_test_user].any()
    np.testing.assert_equal(history, np.where(is_test_user, np.minimum(4, data.user_counts - 1), 0))


@pytest.mark.parametrize("splitter", [TimeSplitter(), LastPerUserSplitter()])
def test_temporal_splits_require_timestamps(splitter, data):
    with pytest.raises(DataError, match="`time_col`"):
        next(splitter.generate_splits(replace(data, timestamps=None)))


def test_rejects_too_few_rows_before_first_fold(data):
    with pytest.raises(DataError, match="0 to test"):
        next(KFoldSplitter(5).generate_splits(data.select_rows(np.arange(4))))


@pytest.mark.parametrize("settings", [{"test_share": 1}, {"repeats": 0}, {"given": -1}])
def test_out_of_range_error_names_the_setting(settings):
    with pytest.raises(SettingsError, match=f"`{next(iter(settings))}`"):
        UserSplitter(**settings)


def test_options_select_splitter_that_accepts_them():
    assert create_splitter(folds=None) == RandomSplitter()
    assert create_splitter(folds=3) == KFoldSplitter(3)
    assert create_splitter(given=5, repeats=2) == UserSplitter(repeats=2, given=5)
    with pytest.raises(SettingsError, match="`split='time'` and `repeats` cannot be combined"):
        create_splitter("time", repeats=2)
