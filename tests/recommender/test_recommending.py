import logging
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array

import reflectrec as rr
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.execution.threads import use_threads
from reflectrec.ops import top_k as top_k_ops
from reflectrec.ops.csr import CSRMatrix
from reflectrec.recommender import top_k, top_k_cache

ITEMS = [f"i{item}" for item in range(40)]


def get_clusters(ids):
    return {int(item_id[1:]) % 2 for item_id in ids}


@pytest.fixture(params=["cranet", "bayes-mf"])
def model(request, get_trained_model):
    """A model with a ranking head, and one with only a rating head."""
    return get_trained_model(request.param)


def test_recommendations_are_personalized_unseen_and_titled(model, two_cluster_ratings):
    result = model.recommend(["u0", "u1"], k=3)
    assert result.columns == ["user", "rank", "item", "score", "source", "title"]
    assert result["rank"].to_list() == [1, 2, 3] * 2
    assert set(result["source"]) == {"model"}
    assert get_clusters(result["item"][:3]) == {0} and get_clusters(result["item"][3:]) == {1}
    assert result["score"][:3].is_sorted(descending=True)
    assert result.join(two_cluster_ratings, ["user", "item"]).is_empty()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    k=st.integers(1, 50),
    allow=st.none() | st.lists(st.sampled_from(ITEMS)),
    exclude=st.none() | st.lists(st.sampled_from(ITEMS)),
    include_seen=st.booleans(),
)
def test_filters_apply_before_top_k(
    get_trained_model, two_cluster_ratings, k, allow, exclude, include_seen
):
    model = get_trained_model("cranet")
    order = model.recommend("u3", k=40, include_seen=True)["item"]
    seen = [] if include_seen else two_cluster_ratings.filter(user="u3")["item"].to_list()
    eligible = set(ITEMS if allow is None else allow) - {*seen, *(exclude or [])}
    actual = model.recommend("u3", k, allow=allow, exclude=exclude, include_seen=include_seen)
    assert actual["item"].to_list() == [item for item in order if item in eligible][:k]


def test_batched_and_single_user_results_match(model, monkeypatch):
    monkeypatch.setattr(top_k, "_MAX_BLOCK_USERS", 50)
    blocks = list(model.recommend_blocks(k=4))
    assert [block["user"].n_unique() for block in blocks] == [50, 50, 20]
    actual = pl.concat(blocks)
    expected = pl.concat(
        model.recommend(user, 4) for user in actual["user"].unique(maintain_order=True)
    )
    assert actual.drop("score").equals(expected.drop("score"))


def test_ties_break_identically_in_batched_and_single_queries():
    rows = pl.DataFrame({"user": range(100), "item": [n % 50 for n in range(100)]})
    model = rr.train(rows, "popular")
    assert model.recommend(k=3, include_seen=True)["item"].to_list() == (
        model.recommend(0, k=3, include_seen=True)["item"].to_list() * 100
    )


def test_unknown_user_gets_labeled_popularity_fallback(model, two_cluster_ratings):
    result = model.recommend(["nobody", "u0"], k=2)
    positive_items = two_cluster_ratings.filter(pl.col("rating") > 3)["item"]
    positive_counts = positive_items.value_counts()["count"].sort(descending=True)
    assert result["source"].to_list() == ["fallback"] * 2 + ["model"] * 2
    assert result["score"][:2].to_list() == positive_counts[:2].to_list()


def test_high_and_low_ratings_give_opposite_clusters(model):
    high, low = (
        model.recommend(history=dict.fromkeys(ITEMS[:8:2], rating), k=5) for rating in (5, 1)
    )
    assert get_clusters(high["item"]) == {0} and get_clusters(low["item"]) == {1}
    assert set(high["source"]) == {"history"}
    assert not set(high["item"]) & set(ITEMS[:8:2])


def test_all_history_formats_give_same_result(model, tmp_path):
    history = {"i0": 5, "i2": 4, "i1": 1}
    table = pl.DataFrame({"user": "new", "item": list(history), "rating": list(history.values())})
    table.write_csv(tmp_path / "history.csv")
    sources = list(history.items()), table, table.drop("user"), tmp_path / "history.csv"
    expected = model.recommend(history=history)["item"].to_list()
    for source in sources:
        assert model.recommend(history=source)["item"].to_list() == expected


def test_user_missing_from_history_keeps_stored_history(model):
    history = pl.DataFrame({"user": "new", "item": ["i0", "i2"], "rating": 5})
    result = model.recommend(["u1", "new", "nobody"], k=1, history=history)
    assert result["source"].to_list() == ["model", "history", "fallback"]
    assert result[:1].equals(model.recommend("u1", k=1))


def test_unknown_history_items_are_logged(model, caplog):
    with caplog.at_level(logging.WARNING):
        result = model.recommend(history={"typo": 5})
    assert set(result["source"]) == {"fallback"}
    assert "1 of the 1 items in the history, such as 'typo'" in caplog.text


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"history": {"i0": 50}}, "50 of item 'i0' is outside the model's scale, 1 to 5"),
        ({"history": {"i0": "great"}}, "'great'"),
        ({"users": "u0", "k": 0}, "`k` must be an integer"),
        ({"users": [None]}, "not an ID"),
        ({"users": "u0", "top": 3}, "no option 'top'"),
    ],
)
def test_invalid_recommend_query_is_rejected(get_trained_model, query, message):
    with pytest.raises(rr.ReflectrecError, match=message):
        get_trained_model("bias").recommend(**query)


def test_result_larger_than_memory_is_rejected(get_trained_model, monkeypatch):
    monkeypatch.setattr("reflectrec.execution.memory.get_total_bytes", lambda: 10**7)
    with pytest.raises(rr.ReflectrecError, match=r"400,000 recommendations.*recommend_blocks"):
        get_trained_model("bias").recommend(["u0"] * 10_000, k=1000)


def test_results_match_input_frame_types():
    frame = pd.DataFrame({"user": [1, 1, 2, 3], "item": [10, 20, 10, 30], "rating": [5, 3, 4, 1]})
    model = rr.train(frame, "bias")
    result = model.recommend([2])
    assert isinstance(result, pd.DataFrame)
    assert result["item"].tolist() == [20, 30] and result["user"].tolist() == [2, 2]
    assert len(model.predict(frame).merge(frame, on=["user", "item"])) == 4
    assert model.recommend(["2"])["item"].equals(model.recommend([2.0])["item"])


def test_streaming_memory_is_independent_of_user_count(monkeypatch):
    monkeypatch.setattr(top_k, "_MAX_BLOCK_USERS", 500)

    def measure_peak_bytes(user_count):
        frame = SyntheticRatings(
            user_count=user_count, item_count=300, row_count=3 * user_count
        ).generate_frame()
        model = rr.train(frame, "popular", threads=1).as_text()
        model.recommend(history=frame[:200])  # loads the kernels
        tracemalloc.start()
        try:
            with use_threads(1):
                assert sum(len(block) for block in model.recommend_blocks(k=1)) == user_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(20_100) < 1.3 * measure_peak_bytes(2_100)


@pytest.mark.parametrize("k", [1, 20, 700])
def test_top_k_kernels_match_stable_sort(k, monkeypatch):
    monkeypatch.setattr(top_k_ops, "_TILE_ROWS", 16)
    rng = np.random.default_rng(k)
    left, right = (rng.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (70, 600))
    is_seen, allowed = rng.random((70, 600)) < 0.2, rng.random(600) < 0.9
    seen = CSRMatrix.from_scipy(csr_array(is_seen))
    scores = np.where(is_seen | ~allowed, -np.inf, left @ right.T)
    order = np.argsort(-scores, kind="stable")[:, :k]
    expected = np.where(np.take_along_axis(scores, order, 1) > -np.inf, order, -1)
    assert (top_k_ops.select_top_k_products(left, right, k, seen, allowed)[0] == expected).all()
    actual = top_k_ops.select_top_k(lambda rows: left[rows] @ right.T, k, seen, allowed)[0]
    assert (actual == expected).all()


def test_cluster_blocks_match_local_result(get_trained_model, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(top_k, "_MAX_BLOCK_USERS", 50)
    model = get_trained_model("bayes-mf")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        blocks = list(model.recommend_blocks(scheduler=cluster.scheduler_address))
    assert len(blocks) == 3
    assert_frame_equal(pl.concat(blocks), model.recommend())


@pytest.mark.parametrize("filters", [{}, {"exclude": ITEMS[:4]}, {"allow": ITEMS[::9]}, {"k": 9}])
def test_cached_top_k_matches_ranker(get_trained_model, monkeypatch, filters):
    monkeypatch.setattr(top_k_cache, "CACHED_ITEM_COUNT", 8)
    model_state = get_trained_model("auto").model_state
    original = rr.Recommender(model_state.with_ranker(model_state.ranking.ranker))
    rows = pl.DataFrame({"user": ["u1", "new"], "item": ["i4", "i2"], "rating": 5})
    with_new_item = original.update(rows.with_columns(item=pl.lit("new item")))
    options = {"k": 3} | filters
    for model in original, original.update(rows), with_new_item, original.forget("u0"):
        ranking = model.model_state.ranking
        assert ranking.cache.items.shape == (len(model.model_state.users), 8)
        uncached = rr.Recommender(replace(model.model_state, ranking=replace(ranking, cache=None)))
        assert_frame_equal(model.recommend(**options), uncached.recommend(**options), abs_tol=1e-4)


def test_unknown_user_does_not_bypass_cache_for_known_users(get_trained_model, monkeypatch):
    model = get_trained_model("auto")
    expected = model.recommend(["u0", "u1"])
    monkeypatch.setattr(type(model.model_state.ranking.ranker), "score_items", None)
    actual = model.recommend(["u0", "nobody", "u1"])
    assert actual.filter(pl.col("user") != "nobody").equals(expected)
