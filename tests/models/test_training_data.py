import numpy as np
import pytest

import reflectrec as rr
from reflectrec.data.events import EventLog
from reflectrec.models.training_data import TrainingData


def create_training_data(has_timestamps=True):
    rng = np.random.default_rng(0)
    users, items = rng.integers([[20], [15]], size=(2, 400), dtype=np.int32)
    timestamps = rng.permutation(400) if has_timestamps else None
    return TrainingData(EventLog(users, items, np.full(400, 3, "f"), timestamps, 20, 15))


def test_random_split_holds_out_whole_pairs():
    data = create_training_data().split(np.random.default_rng(0), fraction=0.2)
    assert len(data.validation) == int(0.2 * len(data.full))
    assert len(data.train) + len(data.validation) == len(data.full)


def test_time_split_holds_out_the_latest_events():
    data = create_training_data().split(np.random.default_rng(0), "time", fraction=0.1)
    assert (data.is_validation == (data.events.timestamps >= 360)).all()
    queries, relevant = data.validation_queries
    assert queries.sequences.timestamps.max() <= queries.timestamp == 359
    train_pairs, validation_pairs = (
        set(zip(pairs.users, pairs.items, strict=True)) for pairs in (data.train, data.validation)
    )
    targets = zip(queries.user_indices[relevant.row_indices], relevant.indices, strict=True)
    assert set(targets) == validation_pairs - train_pairs


def test_last_split_holds_out_each_users_last_event():
    data = create_training_data().split(np.random.default_rng(0), "last")
    events = data.events
    expected = [events.timestamps[events.users == user].max() for user in range(20)]
    assert sorted(data.validation.timestamps) == sorted(expected)


def test_time_split_requires_timestamps():
    with pytest.raises(rr.DataError, match="timestamps"):
        create_training_data(has_timestamps=False).split(np.random.default_rng(0), "time")
