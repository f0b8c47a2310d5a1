"""A model stores every event, and each pair's latest event represents it in the matrix."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.data.attributes import AttributeTable
from reflectrec.io.read import read_dataset
from reflectrec.models.scorer import Ranker
from reflectrec.serialization.codec import encode_tree

START_SECONDS = 1_700_000_000
# User, item, rating and seconds since START_SECONDS. Ann's events are not in time order.
EVENTS = [
    ("ann", "x", 5, 30),
    ("ann", "y", 3, 20),
    ("ann", "x", 1, 10),
    ("ann", "x", None, 40),
    ("bob", "x", 2, 15),
    ("bob", "z", 4, 25),
    ("bob", "z", 4, 35),
    ("cy", "y", 5, 5),
    ("cy", "w", 1, 50),
    ("cy", "v", 4, 45),
]


class RecordingRanker(Ranker):
    """Records its queries. An item's score is its index plus the history's event count."""

    def __init__(self):
        self.query_batches = []

    def score_items(self, queries):
        self.query_batches.append(queries)
        event_counts = queries.histories.events.row_lengths
        return np.add.outer(event_counts, np.arange(queries.n_items)).astype(np.float32)


@dataclass(frozen=True)
class AgeRanker(Ranker):
    """An item's score is its index plus the user's age."""

    is_expensive: ClassVar[bool] = True

    def score_items(self, queries):
        ages = queries.user_attributes.get_column("age").values.fill_null(0).to_numpy()
        return np.add.outer(ages, np.arange(queries.n_items)).astype(np.float32)


def build_table(events, has_times=True):
    schema = {"user": pl.String, "item": pl.String, "rating": pl.Float64, "time": pl.Int64}
    table = pl.DataFrame(events, schema=schema, orient="row")
    return table.with_columns(pl.col("time") + START_SECONDS) if has_times else table.drop("time")


def list_events(model, histories=None):
    """Return `histories`, by default the stored ones, as the last three columns of `EVENTS`."""
    events = (model.model_state.histories if histories is None else histories).to_events()
    item_ids = model.model_state.items.ids[events.items]
    ratings = [None if np.isnan(rating) else rating for rating in events.ratings.tolist()]
    seconds = (events.timestamps / 1_000_000 - START_SECONDS).tolist()
    return list(zip(item_ids, ratings, seconds, strict=True))


def group_by_user(events):
    """Return `events` as `list_events` does. The user IDs must first occur in ascending order."""
    return [event[1:] for event in sorted(events, key=lambda event: event[0])]


def get_rating(model, user_id, item_id):
    model_state = model.model_state
    history = model_state.histories.matrix.select_rows(model_state.users.find(pl.Series([user_id])))
    return history.values[history.indices == model_state.items.ids.index_of(item_id)].item()


def get_row_counts(model):
    changes = model.info()["changes"]
    return changes["new_rows"], changes["corrected_rows"], changes["ignored_rows"]


def assert_same_arrays(actual_model, expected_model):
    """Compare everything but the description, which has the report's counts of changes."""
    actual, expected = (encode_tree(model.model_state) for model in (actual_model, expected_model))
    assert actual.keys() == expected.keys()
    for name in actual.keys() - {"description"}:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)


@pytest.fixture(scope="module")
def model():
    return rr.train(build_table(EVENTS), "bias")


@pytest.fixture
def recording_model(model):
    return rr.Recommender(model.model_state.with_ranker(RecordingRanker()))


def test_repeats_survive_training_saving_and_update(model, tmp_path):
    assert list_events(model) == group_by_user(EVENTS)
    assert model.info()["rows"] == 7 and get_rating(model, "ann", "x") == 5
    model.save(tmp_path / "model.rrec")
    loaded = rr.load(tmp_path / "model.rrec")
    assert list_events(loaded) == group_by_user(EVENTS) and get_rating(loaded, "ann", "x") == 5
    new_events = [("bob", "z", 4, 60), ("dee", "x", 2, 70), ("dee", "x", 3, 65), ("ann", "y", 1, 0)]
    loaded.update(build_table(new_events)).save(tmp_path / "model.rrec")
    updated = rr.load(tmp_path / "model.rrec")
    assert list_events(updated) == group_by_user(EVENTS + new_events)
    assert (get_rating(updated, "dee", "x"), get_rating(updated, "ann", "y")) == (2, 3)


@pytest.mark.parametrize("name", ["bias", "ease"])
@pytest.mark.parametrize("has_times", [True, False])
def test_repeating_an_update_changes_nothing(name, has_times):
    new_events = [
        ("ann", "y", 1, 60),
        ("ann", "y", 2, 61),
        ("bob", "x", None, 62),
        ("dee", "x", 4, 63),
        ("dee", "x", 4, 63),
        ("dee", "new item", 5, 64),
    ]
    rows = build_table(new_events, has_times)
    once = rr.train(build_table(EVENTS, has_times), name, threads=1).update(rows)
    twice = once.update(rows)
    assert_same_arrays(twice, once)
    assert (get_row_counts(once), get_row_counts(twice)) == ((2, 1, 0), (2, 1, 4))
    assert twice.info()["changes"]["repeated_rows"] == 1


def test_repeating_an_update_keeps_top_k_cache(get_trained_model):
    rows = [("u0", "i1", 5), ("new", "i2", 4)]
    once = get_trained_model("auto").update(rows)
    assert once.model_state.ranking.cache is not None
    assert_same_arrays(once.update(rows), once)


@pytest.mark.parametrize("has_times", [True, False])
def test_update_that_restores_earlier_rating_wins(has_times):
    """The restoring event equals a stored one in every column, including any timestamp."""
    model = rr.train(build_table(EVENTS, has_times), "bias")
    original, correction = (build_table([("cy", "y", rating, 5)], has_times) for rating in (5, 2))
    corrected = model.update(correction)
    restored = corrected.update(original)
    assert (get_rating(corrected, "cy", "y"), get_rating(restored, "cy", "y")) == (2, 5)
    assert get_row_counts(restored) == (0, 2, 0)
    actual, expected = (each.predict([("cy", "z")])["prediction"] for each in (restored, corrected))
    assert actual.item() > expected.item()


@pytest.mark.parametrize("has_times", [True, False])
def test_update_that_changes_and_restores_rating_keeps_it(has_times):
    model = rr.train(build_table(EVENTS, has_times), "bias")
    rows = build_table([("cy", "y", 2, 5), ("cy", "y", 5, 5)], has_times)
    updated = model.update(rows)
    assert get_rating(updated, "cy", "y") == 5
    assert get_row_counts(updated) == (0, 0, 1)
    assert_same_arrays(updated.update(rows), updated)


@pytest.mark.parametrize(
    ("new_events", "expected"),
    [
        pytest.param([("ann", "z", 4, 60)], (1, 0, 0), id="new pair"),
        pytest.param([("ann", "z", None, 60)], (1, 0, 0), id="new unrated pair"),
        pytest.param([("dee", "x", 4, 60), ("dee", "x", 2, 61)], (1, 0, 0), id="repeated new pair"),
        pytest.param([("ann", "x", 2, 60)], (0, 1, 0), id="later rating"),
        pytest.param([("ann", "x", 5, 60)], (0, 1, 0), id="same rating at later time"),
        pytest.param([("ann", "x", 2, 30)], (0, 1, 0), id="other rating at same time"),
        pytest.param([("ann", "x", 2, 60), ("ann", "x", 3, 61)], (0, 1, 0), id="two corrections"),
        pytest.param([("ann", "x", 5, 30)], (0, 0, 1), id="duplicate of latest event"),
        pytest.param([("ann", "x", 1, 10)], (0, 0, 1), id="duplicate of superseded event"),
        pytest.param([("ann", "x", 2, 29)], (0, 0, 1), id="earlier rating"),
        pytest.param([("ann", "x", None, 60)], (0, 0, 0), id="later unrated event"),
        pytest.param(EVENTS, (0, 0, 7), id="training data"),
    ],
)
def test_update_counts_new_corrected_and_ignored_pairs(model, new_events, expected):
    assert get_row_counts(model.update(build_table(new_events))) == expected


def test_forget_removes_superseded_events(model):
    forgotten = model.update(build_table([("ann", "y", 1, 60)])).forget("ann")
    remaining_events = [event for event in EVENTS if event[0] != "ann"]
    assert list_events(forgotten) == group_by_user(remaining_events)
    assert forgotten.info()["changes"]["forgotten_rows"] == 2
    assert forgotten.model_state.latest_timestamp == (START_SECONDS + 50) * 1_000_000


def test_explain_omits_all_events_of_pair_for_ranking_head(recording_model):
    table = recording_model.explain("ann", "z")
    assert table.select("item", "rating", "effect").rows() == [("x", 5, 3), ("y", 3, 1)]
    (queries,) = recording_model.model_state.ranking.ranker.query_batches
    subsets = [queries.histories.select_rows(np.array([row])) for row in range(len(queries))]
    history = group_by_user(EVENTS[:4])
    expected = [history, [history[1]], [history[0], *history[2:]]]
    assert [list_events(recording_model, subset) for subset in subsets] == expected


def test_explain_omits_all_events_of_pair_for_rating_head(model):
    """Omitting only the latest event of x would expose its superseded rating of 1."""
    effects = dict(model.explain("ann", "z").select("item", "effect").rows())
    with_x, without_x = (
        model.predict([("ann", "z")], history=history, replace_history=True)["prediction"].item()
        for history in ({"x": 5, "y": 3}, {"y": 3})
    )
    assert effects["x"] == pytest.approx(with_x - without_x, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "expected_index", "expected_events"),
    [
        pytest.param({}, 1, [("x", 2, 15), ("z", 4, 25), ("z", 4, 35)], id="stored"),
        pytest.param(
            {"history": build_table([("bob", "z", 1, 30), ("bob", "y", 5, 1)])},
            1,
            [("y", 5, 1), ("x", 2, 15), ("z", 4, 25), ("z", 1, 30), ("z", 4, 35)],
            id="added",
        ),
        pytest.param(
            {"history": build_table([("bob", "y", 5, 1)]), "replace_history": True},
            -1,
            [("y", 5, 1)],
            id="replaced",
        ),
    ],
)
def test_ranker_receives_user_index_ordered_events_and_query_time(
    recording_model, options, expected_index, expected_events
):
    recording_model.recommend("bob", **options)
    (queries,) = recording_model.model_state.ranking.ranker.query_batches
    assert recording_model.model_state.users.ids[1] == "bob"
    assert queries.user_indices.tolist() == [expected_index]
    assert list_events(recording_model, queries.sequences) == expected_events
    assert queries.timestamp == (START_SECONDS + 50) * 1_000_000


def test_ranker_receives_stored_events_sorted_by_time(recording_model):
    recording_model.recommend(["cy", "ann"])
    (queries,) = recording_model.model_state.ranking.ranker.query_batches
    assert queries.user_indices.tolist() == [2, 0]
    seconds = [event[2] for event in list_events(recording_model, queries.sequences)]
    assert seconds == [5, 45, 50, 10, 20, 30, 40]


def test_history_without_times_follows_stored_events(recording_model):
    recording_model.recommend("ann", history={"z": 4})
    (queries,) = recording_model.model_state.ranking.ranker.query_batches
    item_ids = recording_model.model_state.items.ids[queries.sequences.events.indices]
    assert item_ids.to_list() == ["x", "y", "x", "x", "z"]
    np.testing.assert_array_equal(queries.sequences.events.values, [1, 3, 5, np.nan, 4])
    assert queries.user_indices.tolist() == [0]
    assert queries.timestamp == (START_SECONDS + 50) * 1_000_000


def test_history_without_times_does_not_restore_superseded_rating(model):
    table = model.explain("ann", "w", history={"z": 4})
    assert dict(table.select("item", "rating").rows()) == {"x": 5, "y": 3, "z": 4}


def test_update_refreshes_cache_for_changed_user_attributes(model):
    def build_ages(*ages):
        return AttributeTable.from_frame(pl.DataFrame({"age": ages}))

    model_state = replace(model.model_state, user_attributes=build_ages(20, 30, 40))
    original = rr.Recommender(model_state.with_ranker(AgeRanker()))
    assert original.model_state.ranking.cache is not None
    duplicate_events = read_dataset(build_table(EVENTS[:4]))
    updated = original.update(replace(duplicate_events, user_attributes=build_ages(21)))
    changes = updated.recommend(k=1)["score"] - original.recommend(k=1)["score"]
    assert changes.to_list() == [1, 0, 0]


def test_update_with_later_events_refreshes_lists_that_use_the_query_time():
    @dataclass(frozen=True)
    class TimeRanker(Ranker):
        is_expensive: ClassVar[bool] = True

        def score_items(self, queries):
            seconds = queries.timestamp / 1_000_000 - START_SECONDS
            return np.full((len(queries), queries.n_items), seconds, dtype=np.float32)

    model_state = rr.train(build_table(EVENTS), "popular").model_state
    original = rr.Recommender(model_state.with_ranker(TimeRanker()))
    updated = original.update(build_table([("ann", "z", 4, 90)]))
    assert original.recommend("bob", k=1)["score"].item() == 50
    assert updated.recommend("bob", k=1)["score"].item() == 90


def test_new_users_prediction_does_not_depend_on_other_histories_in_the_request():
    model = rr.load(Path(__file__).parent / "formats/2/bayes-mf.rrec")
    assert model.model_state.rating.predictor.kind == "drifting"
    history = pl.DataFrame(
        {"user": ["new", "new", "1"], "item": ["1", "2", "3"], "rating": [5, 5, 1]}
    )
    alone, with_known_user = (
        model.predict([("new", "4")], history=rows)["prediction"].item()
        for rows in (history[:2], history)
    )
    assert with_known_user == pytest.approx(alone, abs=1e-5)


def test_later_time_wins_among_new_rows_of_a_model_without_times():
    model = rr.train(build_table(EVENTS, has_times=False), "ease")
    rows = build_table([("ann", "z", 5, 2), ("ann", "z", 1, 1)])
    assert get_rating(model.update(rows), "ann", "z") == 5
    assert model.recommend("ann", history=rows).equals(model.recommend("ann", history={"z": 5}))
