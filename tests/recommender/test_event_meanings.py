"""How event types, weights and anonymous sessions change a model's results."""

import functools
import json

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from polars.testing import assert_frame_equal

import reflectrec as rr

RANKING_MODELS = "ease", "slim", "graph-filter", "als", "cranet", "auto"
FAST_AUTO = rr.Auto(ranking_members=("ease", "als"))


def build_log(*lines):
    """Return a table from lines such as "ann A view", one second apart."""
    table = pl.DataFrame(map(str.split, lines), ["user", "item", "event"], orient="row")
    return table.with_columns(timestamp=1_700_000_000 + pl.int_range(pl.len()))


def list_items(model, *arguments, **options):
    return model.recommend(*arguments, **options)["item"].to_list()


@pytest.fixture(scope="module")
def shop_model(shop_events):
    return rr.train(shop_events, FAST_AUTO, threads=1)


@functools.cache
def train_on_play_counts(name):
    """Each user has one cluster's items often, and a few of the other's once."""
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(200 * 30), 30)
    is_own = users % 2 == items % 2
    table = pl.DataFrame({"user": users, "item": items, "plays": np.where(is_own, 50, 1)})
    return rr.train(table.filter(rng.random(len(users)) < np.where(is_own, 0.6, 0.1)), name)


@pytest.mark.parametrize("event", ["dislike", "remove_from_cart", "impression", "return"])
def test_event_without_positive_meaning_is_not_a_like(event):
    log = build_log(
        "ann good purchase", "bob good purchase", *(f"u{n} junk {event}" for n in range(9))
    )
    lists = rr.train(log, "popular").recommend("new")
    assert lists.select("item", "score").rows() == [("good", 2), ("junk", 0)]


def test_unlike_cancels_like():
    log = build_log("ann A like", "ann A unlike", "bob B like")
    assert rr.train(log, "popular").recommend("new")["score"].to_list() == [1, 0]


def test_stars_of_unknown_name_beside_orders_are_not_taken_for_likes():
    table = pl.DataFrame({"user": range(4), "item": 1, "order_id": 7, "Sterne": [5, 1, 4, 5]})
    with pytest.raises(rr.DataError, match=r"'Sterne'.*`rating_col`"):
        rr.read(table)
    assert len(rr.read(table.with_columns(Sterne=pl.Series([1, 2, 1, 3])))) == 4


def test_negative_quantity_cancels_purchase():
    rows = [(user, "faulty", quantity) for user in range(9) for quantity in (1, -1)]
    rows += [(0, "good", 2), (1, "good", 2)]
    table = pl.DataFrame(rows, ["user", "item", "quantity"], orient="row")
    assert list_items(rr.train(table, "popular"), "new") == ["good", "faulty"]


def test_default_list_omits_consumed_and_rejected_items_but_not_viewed_ones():
    log = build_log(
        "ann viewed view",
        "ann shown impression",
        "ann bought purchase",
        "ann disliked dislike",
        "ann returned purchase",
        "ann returned return",
        "bob other purchase",
    )
    model = rr.train(log, "popular")
    assert set(list_items(model, "ann")) == {"viewed", "shown", "other"}
    assert len(list_items(model, "ann", include_seen=True)) == 6


def test_log_without_positive_events_is_rejected():
    with pytest.raises(rr.DataError, match=r"no positive events.*`event_weight`"):
        rr.train(build_log("ann A impression", "bob B dislike"), "ease")


def test_repeats_outweigh_single_event():
    rows = [(f"a{n}", item) for n in range(10) for item in ("tea", "teapot")]
    rows += [(f"b{n}", item) for n in range(10) for item in ("coffee", "grinder")]
    rows += [("me", "tea")] * 50 + [("me", "coffee")]
    lists = rr.train(rows, "ease").recommend("me")
    assert lists["item"].to_list() == ["teapot", "grinder"]
    assert lists["score"][0] > 1.5 * lists["score"][1]


def test_counts_of_sparse_matrix_are_weights():
    matrix = scipy.sparse.csr_array((np.ones(6), ([0, 0, 0, 1, 2, 3], [0, 0, 1, 1, 1, 1])))
    assert list_items(rr.train(matrix, "popular"), 99, k=2) == [1, 0]


def test_one_huge_count_does_not_outrank_many_listeners():
    rows = [(user, "hit", 40 + user) for user in range(20)] + [(0, "robot", 10**9)]
    table = pl.DataFrame(rows, ["user", "item", "plays"], orient="row")
    assert list_items(rr.train(table, "popular"), "new") == ["hit", "robot"]


@pytest.mark.parametrize("name", RANKING_MODELS)
def test_every_ranking_model_follows_weights_of_history(name):
    def compute_even_margin(even_plays, odd_plays):
        history = pl.DataFrame({"item": range(6), "plays": [even_plays, odd_plays] * 3})
        lists = train_on_play_counts(name).recommend(history=history, k=24)
        return lists["score"] @ np.where(lists["item"] % 2, -1, 1)

    assert compute_even_margin(50, 1) > compute_even_margin(50, 50) > compute_even_margin(1, 50)


def test_requested_event_weights_are_not_transformed(shop_events):
    model = rr.train(shop_events, "popular", event_weight={"view": 0.01})
    assert model.info()["heads"]["ranking"]["strengths"]["type_power"] == 1


def test_unrated_purchase_is_a_like_in_log_with_ratings():
    log = build_log("ann A rating", "bob B rating", *(f"u{n} C purchase" for n in range(3)))
    log = log.with_columns(rating=pl.Series([5, 1, None, None, None]))
    lists = rr.train(log, "popular").recommend("new")
    assert lists.select("item", "score").rows() == [("C", 3), ("A", 1), ("B", 0)]


@pytest.mark.parametrize("name", RANKING_MODELS)
def test_carted_item_is_listed_first_even_after_forget(name, shop_events, shop_model):
    model = shop_model if name == "auto" else rr.train(shop_events, name)
    history = [{"item": "i0", "event": "purchase"}]
    tenth_item = list_items(model, history=history)[-1]
    history.append({"item": tenth_item, "event": "add_to_cart"})
    assert list_items(model, history=history)[0] == tenth_item
    assert list_items(model.forget("u1"), history=history)[0] == tenth_item


def test_exact_vectors_need_use_funnel_false(shop_events, tmp_path):
    path = tmp_path / "vectors.parquet"
    with pytest.raises(rr.SettingsError, match="`use_funnel=False`"):
        rr.train(shop_events, "als").export(path, "vectors")
    assert rr.train(shop_events, rr.ALS(use_funnel=False)).export(path, "vectors")["exact"]


def test_auto_learns_that_users_do_not_click_twice(shop_events):
    clicks = (
        shop_events.filter(event="view")
        .drop_nulls("user")
        .select("user", "item", "event")
        .unique(maintain_order=True)
    )
    lists = rr.train(clicks, FAST_AUTO).recommend(k=3)
    assert lists.join(clicks, ["user", "item"], how="semi").is_empty()


def test_user_with_only_negative_events_gets_fallback_without_those_items(shop_model):
    top_item = list_items(shop_model, "nobody")[0]
    updated = shop_model.update(build_log(f"ann {top_item} dislike"))
    lists = updated.recommend("ann")
    assert set(lists["source"]) == {"fallback"}
    assert top_item not in lists["item"]


def test_history_gives_same_list_as_stored_events(shop_events, shop_model):
    history = shop_events.filter(user="u1")
    expected = shop_model.recommend("u1").drop("source")
    for replace_history in True, False:
        actual = shop_model.recommend(history=history, replace_history=replace_history)
        assert_frame_equal(actual.drop("source"), expected, abs_tol=1e-4)


def test_update_applies_return_and_is_idempotent(shop_events, shop_model):
    assert shop_model.update(shop_events).info()["events"] == len(shop_events)
    purchase = build_log("ann novel purchase").with_columns(pl.col("timestamp") + 10**7)
    refund = build_log("ann novel refund").with_columns(pl.col("timestamp") + 10**8)
    bought = shop_model.update(purchase)
    returned = bought.update(refund).update(refund)
    scores = [each.recommend("new", allow=["novel"])["score"][0] for each in (bought, returned)]
    assert scores[0] > scores[1] == 0
    assert returned.info()["events"] == len(shop_events) + 2


def test_update_adds_only_surplus_copies_of_untimed_event():
    model = rr.train([("ann", "tea"), ("ann", "tea"), ("bob", "pot")], "popular")
    updated = model.update([("ann", "tea")] * 3)
    assert updated.info()["events"] == 4
    assert updated.info()["changes"]["repeated_rows"] == 1


def test_viewed_new_item_is_listed_after_update(shop_model):
    updated = shop_model.update(build_log("ann i0 purchase", "ann novel add_to_cart"))
    assert list_items(updated, "ann")[0] == "novel"


def test_sessions_are_trained_on_but_never_listed(shop_events, shop_model, tmp_path):
    named_users = set(shop_events["user"].drop_nulls())
    info = shop_model.info()
    assert (info["users"], info["sessions"], info["events"]) == (
        len(named_users),
        30,
        len(shop_events),
    )
    assert set(shop_model.recommend()["user"]) == named_users
    assert set(shop_model.similar(user="u1", k=1000)["user"]) == named_users - {"u1"}
    shop_model.export(tmp_path / "vectors.parquet", "vectors", approximate=4)
    assert (
        set(pl.read_parquet(tmp_path / "vectors.parquet").filter(kind="user")["id"]) == named_users
    )


def test_forget_removes_baskets_of_user(shop_events, shop_model, tmp_path):
    basket_id = shop_events.filter(user="u1")["basket"][0]
    shop_model.save(path := tmp_path / "shop.rrec")
    assert f'"{basket_id}"'.encode() in path.read_bytes()
    rr.load(path).forget("u1").save(path)
    assert f'"{basket_id}"'.encode() not in path.read_bytes()
    assert len(rr.load(path).recommend("u2")) == 10


@pytest.mark.parametrize("name", ["auto", "slim"])
def test_onnx_scores_match_lists(name, shop_events, shop_model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = shop_model if name == "auto" else rr.train(shop_events, name)
    model = model.update(build_log("ann i0 impression", "u1 novel view"))
    model.export(tmp_path / "lists.onnx", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "lists.onnx")
    items = json.loads(session.get_modelmeta().custom_metadata_map["items"])
    users = ["u1", "u2", "ann", "nobody"]
    scores, is_known = session.run(None, {"user": np.array(users, object)})
    assert is_known.tolist() == [True, True, False, False]
    for user, item, score in model.recommend(users).select("user", "item", "score").rows():
        assert scores[users.index(user), items.index(item)] == pytest.approx(score, abs=1e-3)


def test_read_returns_what_inspect_describes(shop_events, run_command, tmp_path):
    shop_events.write_csv(path := tmp_path / "shop.csv")
    dataset = rr.read(path)
    assert dataset.summary == json.loads(run_command("inspect", path, "--json").out)
    expected = shop_events.with_columns(
        time=pl.from_epoch("timestamp"), weight=pl.col("quantity").cast(pl.Float32)
    )
    frame = dataset.to_event_frame()
    assert_frame_equal(frame, expected.select(frame.columns))
    counts = {row["name"]: row["count"] for row in dataset.summary["event_types"]}
    assert counts == dict(shop_events["event"].value_counts().rows())
    assert f"{counts['view']:,} view: interest" in run_command("inspect", path).out
    assert rr.train(dataset, "popular").info()["events"] == len(shop_events)
