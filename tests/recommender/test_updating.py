import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.models.registry import BUILTIN_MODELS
from reflectrec.models.wrappers.new_items import NewItemRanker
from reflectrec.serialization.codec import encode_tree

IS_UPDATE_ROW = pl.col("user").is_in(["u0", "u1"]) | pl.col("item").is_in(["i0", "i1"])
PERSONALIZED_MODELS = [name for name in BUILTIN_MODELS if name not in ("bias", "popular")]


def build_table(*rows, columns=("user", "item", "rating")):
    return pl.DataFrame(rows, schema=columns, orient="row")


def get_stored_ratings(model):
    """Return the latest rating of each (user ID, item ID)."""
    model_state = model.model_state
    pairs = model_state.get_interactions()
    user_ids, item_ids = model_state.users.ids[pairs.users], model_state.items.ids[pairs.items]
    return dict(zip(zip(user_ids, item_ids, strict=True), pairs.ratings.tolist(), strict=True))


def get_cluster(user_or_item_id):
    return int(user_or_item_id[1:]) % 2


@pytest.fixture(scope="module", params=PERSONALIZED_MODELS)
def updated_model(request, two_cluster_ratings, tmp_path_factory):
    """Each model trained without two users and two items, updated with them, and reloaded."""
    path = tmp_path_factory.mktemp("updated") / "model.rrec"
    model = rr.train(two_cluster_ratings.filter(~IS_UPDATE_ROW), request.param, threads=1)
    model.update(two_cluster_ratings.filter(IS_UPDATE_ROW)).save(path)
    return rr.load(path)


def test_new_users_and_items_join_their_clusters(updated_model, two_cluster_ratings):
    expected = {(user, item): rating for user, item, rating in two_cluster_ratings.rows()}
    assert get_stored_ratings(updated_model) == expected
    for user, cluster in ("u0", 0), ("u1", 1):
        assert get_cluster(updated_model.recommend(user, k=1)["item"].item()) == cluster
    pairs = updated_model.recommend(k=1, allow=["i0", "i1"], include_seen=True)["user", "item"]
    assert np.mean([get_cluster(user) == get_cluster(item) for user, item in pairs.rows()]) > 0.9
    if updated_model.model_state.ranking is None:
        return

    def compute_mean_cluster(history_item):
        items = updated_model.recommend(history={history_item: 5}, k=20)["item"]
        return np.mean([get_cluster(item) for item in items])

    assert compute_mean_cluster("i1") > compute_mean_cluster("i0")


def test_forget_after_update_removes_user_from_every_array(updated_model, tmp_path):
    model = updated_model.forget(["u7", "u0"])
    model.save(tmp_path / "model.rrec")
    assert b'"u7"' not in (tmp_path / "model.rrec").read_bytes()
    ratings = get_stored_ratings(updated_model)
    expected = {pair: rating for pair, rating in ratings.items() if pair[0] not in ("u7", "u0")}
    assert get_stored_ratings(model) == expected
    assert model.recommend("u7", k=1)["source"].item() == "fallback"
    assert get_cluster(model.recommend("u99", k=1)["item"].item()) == 1
    arrays = encode_tree(model.model_state)
    assert not [name for name, array in arrays.items() if 120 in array.shape[:1]]
    restored = model.update(build_table(("u7", "i3", 5)))
    assert restored.recommend("u7", k=1)["source"].item() == "model"


def test_correction_changes_prediction_but_not_original_model(
    get_trained_model, two_cluster_ratings
):
    model = get_trained_model("bayes-mf")
    corrections = two_cluster_ratings.filter(user="u0").with_columns(rating=6 - pl.col("rating"))
    before = model.predict(corrections)["prediction"]
    after = model.update(corrections).predict(corrections)["prediction"]
    assert (after - corrections["rating"]).abs().mean() < 1
    assert (before - corrections["rating"]).abs().mean() > 1
    assert model.predict(corrections)["prediction"].equals(before)


def test_update_with_stored_rows_changes_nothing(get_trained_model, two_cluster_ratings):
    model = get_trained_model("bayes-mf")
    updated = model.update(two_cluster_ratings[:100])
    assert updated.info()["changes"]["ignored_rows"] == 100
    assert updated.predict(two_cluster_ratings).equals(model.predict(two_cluster_ratings))


def test_latest_rating_wins_and_unrated_event_does_not_erase_it():
    columns, time = ("user", "item", "rating", "time"), 1_700_000_000
    initial_rows = [*(("a", item, 1.0, time) for item in "wxyz"), ("b", "x", 5.0, time)]
    new_rows = [
        ("a", "w", 2, time + 1),
        ("a", "x", 2, time - 1),
        ("a", "y", 2, time),
        ("a", "z", None, time + 1),
    ]
    model = rr.train(build_table(*initial_rows, columns=columns), "bias")
    model = model.update(build_table(*new_rows, columns=columns))
    assert [get_stored_ratings(model)["a", item] for item in "wxyz"] == [2, 1, 2, 1]
    assert get_stored_ratings(model.update(build_table(("a", "w", 3))))["a", "w"] == 3


def test_repeated_updates_accumulate_without_nesting_rankers(get_trained_model):
    model = get_trained_model("cranet")
    model = model.update(build_table(("u0", "one", 5), ("isolated user", "isolated item", 5)))
    titles = pl.DataFrame({"item": ["two"], "title": ["Two"]})
    model = model.update(build_table(("u0", "two", 5)), items=titles)
    assert not isinstance(model.model_state.ranking.ranker.base, NewItemRanker)
    assert model.info()["changes"]["new_items"] == 3
    assert model.search("two")["title"].item() == "Two" and len(model.search("film", 50)) == 38
    assert model.recommend("isolated user", k=50)["score"].is_finite().sum() == 42


def test_update_recounts_popularity(get_trained_model):
    rows = build_table(*((f"u{index}", "new", 5) for index in range(100)))
    model = get_trained_model("popular").update(rows)
    assert model.recommend("u119", k=1).select("item", "score").row(0) == ("new", 100)


def test_invalid_update_and_forget_are_rejected(get_trained_model, two_cluster_ratings):
    model = get_trained_model("bias")
    with pytest.raises(rr.DataError, match="column of users"):
        model.update({"i0": 5})
    with pytest.raises(rr.DataError, match="50"):
        model.update(build_table(("u0", "i0", 50)))
    with pytest.raises(rr.DataError, match="no user 'nobody'"):
        model.forget(["u0", "nobody"])
    with pytest.raises(rr.SettingsError, match="without users"):
        model.forget(two_cluster_ratings["user"])
